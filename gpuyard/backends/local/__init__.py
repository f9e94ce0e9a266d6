"""Plain processes on one machine."""
