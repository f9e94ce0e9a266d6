"""Experiments in the mle-toolbox formats: sweeps over configs, seeds and parameters."""
