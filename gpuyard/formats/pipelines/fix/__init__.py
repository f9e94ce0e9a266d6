"""Mend a pipeline file's dependencies in place."""
