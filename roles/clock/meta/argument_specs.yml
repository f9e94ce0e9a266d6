---
argument_specs:
  main:
    short_description: (private) Keep all clocks on the controller's time
    description:
      - A step of the role slurm_cluster, which documents every variable.
