"""Run or resume a pipeline on a backend."""
