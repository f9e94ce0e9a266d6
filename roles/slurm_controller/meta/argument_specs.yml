---
argument_specs:
  main:
    short_description: (private) Prepare the controller
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
