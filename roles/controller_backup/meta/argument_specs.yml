---
argument_specs:
  main:
    short_description: (private) Save the controller and the accounting database in one file
    description:
      - The role of the playbook backup.yml. The role slurm_cluster documents every variable.
