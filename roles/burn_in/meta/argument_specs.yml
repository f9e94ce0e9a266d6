---
# The defaults are those of `gpuyard burn-in`, and live in the code that both share.
argument_specs:
  main:
    short_description: Test nodes under Slurm with all their GPUs under full load
    description:
      - Run it on one host that can submit jobs. It registers gpuyard_burn_in_result, whose `report` is the JSON report.
    options:
      gpuyard_burn_in_user:
        description: "Who submits. Default: the user that Ansible logs in as."
        type: str
      gpuyard_burn_in_folder:
        description: "For logs and programs; every node must see it. Default, but for root: ~/.local/share/gpuyard."
        type: str
      gpuyard_burn_in_report:
        description: "Files on the Ansible machine for the report: .json, .html, or else text."
        type: list
        elements: path
      gpuyard_burn_in_duration:
        description: "How long the load lasts, such as 90s or 8h. Default: 10m."
        type: str
      gpuyard_expect:
        description: What a node must have. A host of slurm_compute has its own value, and other nodes get this host's.
        type: dict
        options:
          gpus:
            description: Whole cards, however they are divided.
            type: int
          ports:
            description: Active RDMA ports.
            type: int
      gpuyard_load_test_image:
        description: For AMD cards, an image with PyTorch on the nodes. It is read for each node as gpuyard_expect is.
        type: str

      gpuyard_burn_in_reservation:
        description: Run in this Slurm reservation, by default on all of its nodes.
        type: str
      gpuyard_burn_in_partition:
        description: Slurm's partition.
        type: str
      gpuyard_burn_in_account:
        description: Slurm's account.
        type: str
      gpuyard_burn_in_clusters:
        description: One of several Slurm clusters behind the login node.
        type: str
      gpuyard_burn_in_qos:
        description: Slurm's QOS.
        type: str
      gpuyard_burn_in_constraint:
        description: Features that the nodes need.
        type: list
        elements: str
      gpuyard_burn_in_nodelist:
        description: Such as gpu[01-04].
        type: str
      gpuyard_burn_in_exclude:
        description: Nodes to leave out.
        type: str
      gpuyard_burn_in_sbatch:
        description: More options for sbatch.
        type: list
        elements: str
      gpuyard_burn_in_queue_time:
        description: "Give up on waiting jobs once none has run for this long. Default: 30m."
        type: str

      gpuyard_burn_in_image:
        description: An image with PyTorch for the NCCL pair search, which does not run without one.
        type: str
      gpuyard_burn_in_runtime:
        description: "pyxis, enroot or apptainer. Default: the node's."
        type: str
      gpuyard_burn_in_stage_image:
        description: Copy the image to the nodes' own disks first.
        type: bool
      gpuyard_burn_in_mount:
        description: Folders and files of the nodes for the container.
        type: list
        elements: dict
        options:
          source:
            description: The path on the nodes.
            type: str
            required: true
          target:
            description: "The path in the container. Default: the same."
            type: str
          read_only:
            description: Whether the job may only read it.
            type: bool
      gpuyard_burn_in_env:
        description: Variables for the pair search. They win over the fabric's.
        type: dict
      gpuyard_burn_in_fabric:
        description: auto, infiniband, roce, efa, tcpx or sockets.
        type: str
      gpuyard_burn_in_min_busbw:
        description: Fail a pair of nodes below this bus bandwidth in GB/s.
        type: float
      gpuyard_burn_in_tolerance:
        description: "The percentage by which a pair may trail the best one. Default: 20, where there is no floor."
        type: float
