---
# Debian 13 has Slurm 24.11.
system: debian13
