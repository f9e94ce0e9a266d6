---
argument_specs:
  main:
    short_description: (private) Install enroot, pyxis and Apptainer from packages, and make them fit for a cluster
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
      gpuyard_container_runtimes:
        description: Any of enroot, pyxis and apptainer.
        type: list
        elements: str
