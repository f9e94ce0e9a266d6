---
argument_specs:
  main:
    short_description: (private) Give every user of a login node the command gpuyard
    description:
      - A step of the role slurm_cluster, which documents every variable.
