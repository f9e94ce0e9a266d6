---
# pam_slurm_adopt is installed with the other packages (module_utils/cluster/packages/needs.py). The guard goes on after the rounds.
[]
