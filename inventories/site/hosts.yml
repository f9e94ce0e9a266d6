---
# A real site. Copy this folder and change the names. Only the first two groups are needed.
slurm_controller:
  hosts:
    head:
slurm_compute:
  children:
    training:
      hosts:
        gpu[01:08]:
    notebooks:
      hosts:
        small[1:2]:
      vars:
        slurm_gres_shared: true
    preprocessing:
      hosts:
        cpu[1:4]:
slurm_login:
  hosts:
    login:
slurm_database:
  hosts:
    head:
