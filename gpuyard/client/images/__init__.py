"""Get a container image onto the target."""
