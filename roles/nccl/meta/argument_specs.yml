---
# The defaults are those of `gpuyard nccl`, and live in the code that both share.
argument_specs:
  main:
    short_description: Run a collective test under Slurm and judge it, or search for a bad node
    description:
      - Run it on one host that can submit jobs. It registers gpuyard_nccl_result, whose `report` is the JSON report.
    options:
      gpuyard_nccl_user:
        description: "The ordinary user who submits. Default: the one that Ansible logs in as, unless that is root."
        type: str
      gpuyard_nccl_folder:
        description: "For logs, images and builds; every node must see it. Default: ~/.local/share/gpuyard."
        type: str
      gpuyard_nccl_report:
        description: "A file on the Ansible machine for the report: .json, .html, or else text."
        type: path

      gpuyard_nccl_image:
        description: A .sqsh or .sif on the cluster, or the URI of an image to import.
        type: str
      gpuyard_nccl_runtime:
        description: "pyxis, enroot or apptainer. Default: the node's."
        type: str
      gpuyard_nccl_stage_image:
        description: Copy the image to the nodes' own disks first.
        type: bool
      gpuyard_nccl_mount:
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
      gpuyard_nccl_env:
        description: Variables for the job. They win over the fabric's.
        type: dict

      gpuyard_nccl_source:
        description: The git URL of nccl-tests, or its folder on the cluster. It is built unless that has been done.
        type: str
      gpuyard_nccl_tag:
        description: The git tag, branch or full commit id.
        type: str
      gpuyard_nccl_make_option:
        description: More words for make.
        type: list
        elements: str
      gpuyard_nccl_binary:
        description: A ready program of nccl-tests, by its path in the job.
        type: str
      gpuyard_nccl_program:
        description: auto, nccl-tests or torch. auto is nccl-tests if it has been built for the image.
        type: str
      gpuyard_nccl_python:
        description: "The Python that has torch. Default: python3."
        type: str

      gpuyard_nccl_collective:
        description: "Default: all_reduce."
        type: str
      gpuyard_nccl_min_bytes:
        description: The first size, such as 1M.
        type: str
      gpuyard_nccl_max_bytes:
        description: The last size, such as 8G.
        type: str
      gpuyard_nccl_factor:
        description: "From one size to the next. Default: 2."
        type: int
      gpuyard_nccl_gpus_per_task:
        description: "For nccl-tests. Default: 1."
        type: int
      gpuyard_nccl_warmup_iters:
        description: "Untimed calls for each size. Default: 5."
        type: int
      gpuyard_nccl_iters:
        description: "Timed calls for each size. Default: 20."
        type: int
      gpuyard_nccl_check:
        description: "Checked calls for each size; 0 checks nothing. Default: 1."
        type: int
      gpuyard_nccl_op:
        description: The reduction, such as sum.
        type: str
      gpuyard_nccl_datatype:
        description: Such as float or half.
        type: str
      gpuyard_nccl_root:
        description: The root rank of broadcast, reduce, gather and scatter.
        type: int
      gpuyard_nccl_test_option:
        description: More for the program, such as -T 60.
        type: list
        elements: str

      gpuyard_nccl_fabric:
        description: auto, infiniband, roce, efa, tcpx or sockets.
        type: str
      gpuyard_nccl_nodes:
        description: "Default: 2, or those of the node list."
        type: int
      gpuyard_nccl_gpus_per_node:
        description: "Default: all. 0 tests the CPUs, with gloo."
        type: int
      gpuyard_nccl_tasks_per_node:
        description: "On CPUs. Default: 1."
        type: int
      gpuyard_nccl_cpus:
        description: "For each task. Default: the whole node."
        type: int
      gpuyard_nccl_memory:
        description: On each node, such as 64G.
        type: str
      gpuyard_nccl_time:
        description: "Each job's limit. Default: 15m for a test, 30m for a build."
        type: str
      gpuyard_nccl_queue_time:
        description: "Give up on jobs that wait this long. Default: 30m in a search, else never."
        type: str
      gpuyard_nccl_exclusive:
        description: "Share no node with other jobs. Default: true."
        type: bool
      gpuyard_nccl_partition:
        description: Slurm's partition.
        type: str
      gpuyard_nccl_account:
        description: Slurm's account.
        type: str
      gpuyard_nccl_clusters:
        description: One of several Slurm clusters behind the login node.
        type: str
      gpuyard_nccl_qos:
        description: Slurm's QOS.
        type: str
      gpuyard_nccl_constraint:
        description: Features that the nodes need.
        type: list
        elements: str
      gpuyard_nccl_nodelist:
        description: Such as gpu[01-04].
        type: str
      gpuyard_nccl_exclude:
        description: Nodes to leave out.
        type: str
      gpuyard_nccl_mpi:
        description: "For srun. Default: as for the launcher mpi."
        type: str
      gpuyard_nccl_cpu_bind:
        description: For srun.
        type: str
      gpuyard_nccl_export:
        description: For srun. It has to start with ALL.
        type: str
      gpuyard_nccl_srun:
        description: More options for srun.
        type: list
        elements: str
      gpuyard_nccl_sbatch:
        description: More options for sbatch.
        type: list
        elements: str

      gpuyard_nccl_min_busbw:
        description: Fail below this bus bandwidth in GB/s at the largest size.
        type: float
      gpuyard_nccl_platform:
        description: Use this platform's floor, and the nodes and sizes that it is for.
        type: str
      gpuyard_nccl_compare:
        description: Fail if slower than this earlier log or JSON report on the Ansible machine.
        type: path
      gpuyard_nccl_tolerance:
        description: The percentage by which a run may trail the earlier one (10), or a pair the best one (20).
        type: float
      gpuyard_nccl_find_bad_node:
        description: Test pairs of nodes, and name the one at fault.
        type: bool
      gpuyard_nccl_drain:
        description: Drain the node that is named. This step runs as root.
        type: bool
