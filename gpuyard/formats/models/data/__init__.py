"""Bring a model's data and repository to where it runs."""
