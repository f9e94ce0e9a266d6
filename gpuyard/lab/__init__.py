"""A cluster on one machine: systemd containers, real Slurm and real cgroups, with simulated GPUs."""
