---
# The same lab as that of slurm-24.11, so that the two can share its tests and run side by side.
system: debian13
