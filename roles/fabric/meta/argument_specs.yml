---
argument_specs:
  main:
    short_description: (private) Install the RDMA packages, unless a vendor's own stack is there
    description:
      - A step of the role slurm_cluster, which documents every variable and records the ports.
