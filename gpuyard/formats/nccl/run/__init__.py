"""Run collective tests, and search for a bad node."""
