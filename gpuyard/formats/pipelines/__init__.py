"""Pipelines as ModelHub describes them: checked, and run on any backend or on that service."""
