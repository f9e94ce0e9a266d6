---
argument_specs:
  main:
    short_description: (private) Serve and mount the NFS home
    description:
      - A step of the role slurm_cluster, which documents every variable.
