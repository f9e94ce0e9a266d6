"""Read and check a pipeline file."""
