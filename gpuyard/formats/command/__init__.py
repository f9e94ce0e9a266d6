"""A command or an sbatch script, with the options of `gpuyard submit`."""
