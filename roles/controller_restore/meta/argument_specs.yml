---
argument_specs:
  main:
    short_description: (private) Bring the controller and the accounting database back from a backup
    description:
      - The role of the playbook restore.yml. The role slurm_cluster documents every variable.
