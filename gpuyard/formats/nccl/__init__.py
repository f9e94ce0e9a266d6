"""Collective tests: running them, and judging what they print."""
