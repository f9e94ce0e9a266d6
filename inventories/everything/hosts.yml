---
# 16 H100 nodes with InfiniBand, and every part turned on. docs/admin/getting-started.md walks through it.
slurm_controller:
  hosts:
    controller:
slurm_database:
  hosts:
    controller:
slurm_login:
  hosts:
    login:
slurm_compute:
  hosts:
    compute-[01:16]:
