"""The parts of a site beyond Slurm itself. Each is off until its variables turn it on."""
