---
argument_specs:
  main:
    short_description: (private) Name each host, and list all of them in /etc/hosts
    description:
      - A step of the role slurm_cluster, which documents every variable.
