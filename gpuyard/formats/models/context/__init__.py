"""Read and merge a context, which says how models are built and run."""
