"""Read the logs of collective tests."""
