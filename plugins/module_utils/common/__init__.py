"""Plumbing that all parts of gpuyard share."""
