---
argument_specs:
  main:
    short_description: (private) Let logins and jobs lock memory, and keep their shared memory
    description:
      - A step of the role slurm_cluster, which documents every variable.
