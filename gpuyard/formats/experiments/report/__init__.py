"""Fetch, rank and show an experiment's results."""
