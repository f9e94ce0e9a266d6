---
argument_specs:
  main:
    short_description: (private) Export metrics of GPUs and nodes for Prometheus
    description:
      - A step of the role slurm_cluster, which documents every variable.
