"""Start a pipeline on a ModelHub service."""
