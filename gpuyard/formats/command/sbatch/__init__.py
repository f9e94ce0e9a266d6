"""Batch scripts and options that were written for sbatch."""
