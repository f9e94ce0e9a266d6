---
argument_specs:
  main:
    short_description: (private) Configure and start slurmdbd and MariaDB
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
      slurm_database_buffer_mib:
        description: MariaDB's buffer pool.
        type: int
