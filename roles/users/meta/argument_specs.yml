---
argument_specs:
  main:
    short_description: (private) Give every host the same users, ids and SSH keys
    description:
      - A step of the role slurm_cluster, which documents every variable.
