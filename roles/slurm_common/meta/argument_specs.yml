---
argument_specs:
  main:
    short_description: (private) Make Slurm's user and folders, install the packages, and hold the tasks that the other roles share
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
