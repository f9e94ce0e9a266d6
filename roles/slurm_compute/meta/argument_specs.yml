---
argument_specs:
  main:
    short_description: (private) Install slurmd, with the boot and health checks
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
      slurm_packages:
        description: The site's own packages, under the key "compute".
        type: dict
