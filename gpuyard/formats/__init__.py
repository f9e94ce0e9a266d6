"""Each input format becomes a Run. No format imports another, or a backend."""
