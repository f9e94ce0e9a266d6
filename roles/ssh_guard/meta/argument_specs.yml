---
argument_specs:
  main:
    short_description: (private) Install what lets users into a compute node only where they have a job
    description:
      - A step of the role slurm_cluster, which documents every variable.
