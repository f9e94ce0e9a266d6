---
argument_specs:
  main:
    short_description: (private) Install the prolog and epilog that run a receive datapath manager for GPUDirect-TCPX
    description:
      - A step of the role slurm_cluster, which documents every variable and names the program in slurm.conf.
    options:
      gpuyard_tcpx:
        description: Whether jobs on several A3 High nodes get a receive datapath manager.
        type: bool
