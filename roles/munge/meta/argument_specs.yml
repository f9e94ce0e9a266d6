---
argument_specs:
  main:
    short_description: (private) Run munge with the cluster's key
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
      slurm_munge_key:
        description: The munge key in base64, from a vault.
        type: str
        no_log: true
