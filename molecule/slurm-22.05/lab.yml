---
# Debian 12 has Slurm 22.05.
system: debian12
