"""Save a controller and its accounting database, and bring them back."""
