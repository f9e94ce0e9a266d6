---
argument_specs:
  main:
    short_description: (private) Install the vendor's packaged GPU driver, and hold it
    description:
      - A step of the role slurm_cluster, which documents every variable. It never changes a driver that is in use.
