"""Find a project's models."""
