---
argument_specs:
  main:
    short_description: (private) Tell a webhook or Slack of drains and failed proofs
    description:
      - A step of the role slurm_cluster, which documents every variable.
