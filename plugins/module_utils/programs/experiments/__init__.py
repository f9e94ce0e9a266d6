"""Score and rank a sweep from its folder of results, and tell Slack. The same code runs on the target."""
