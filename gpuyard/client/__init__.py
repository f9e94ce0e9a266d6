"""Submit runs, follow them, and bring their results back, on any backend."""
