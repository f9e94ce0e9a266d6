"""Build and push models' images."""
