"""Read and check an experiment file."""
