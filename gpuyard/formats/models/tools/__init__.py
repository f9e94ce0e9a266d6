"""Profilers, tracers and samplers around a model."""
