"""Optional features of a cluster, beyond Slurm itself. Each is off until its variables turn it on."""
