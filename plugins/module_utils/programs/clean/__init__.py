"""Find and remove what piles up in a target's folder. It runs on the target."""
