---
# The one source of every variable's type and default: the collection's plugins read this file.
argument_specs:
  main:
    short_description: Take the inventory's hosts to a proven Slurm cluster, and change it safely
    description:
      - Run it on all hosts of slurm_controller, slurm_compute, slurm_login and slurm_database, in one play.
    options:
      packer_build:
        description: Install only packages, tools and folders, for an image.
        type: bool
        default: false
      gpuyard_image_parts:
        description: What to bake into an image whose host is in none of the groups.
        type: list
        elements: str
        choices: [controller, compute, login, database]
        default: [controller, compute, login]

      slurm_gres_enabled:
        description: Whether Slurm schedules this node's GPUs.
        type: bool
        default: true
      slurm_gres_autodetect:
        description: Leave the details of this node's GPUs to Slurm's NVML or RSMI plugin.
        type: bool
        default: false
      slurm_gres_gpu_type:
        description: A type for this node's GPUs in place of the detected one. "gpu" keeps the detected one.
        type: str
        default: gpu
      slurm_gres_shared:
        description: Also offer this node's GPUs as shards, which several jobs share.
        type: bool
        default: false
      slurm_gres_shards_per_gpu:
        description: How many shards each shared GPU gives.
        type: int
        default: 4
      slurm_gres_gpu_devices:
        description: This node's GPUs, in place of the detected ones.
        type: list
        elements: dict
        options:
          device_file:
            description: A device file, or a range such as /dev/nvidia[0-3].
            type: str
            required: true
          type:
            description: Its type. The default is the detected one, or else slurm_gres_gpu_type.
            type: str
      slurm_compute_node_name:
        description: Slurm's name for this node. The default is its name in the inventory.
        type: str
      slurm_host_address:
        description: The name or address by which the other hosts reach this one. The default is its name in the inventory.
        type: str
      slurm_node_options:
        description: More keys for this node's NodeName line. Features add to the detected ones.
        type: dict
      slurm_packages:
        description: The site's own packages for a part, in place of the distribution's.
        type: dict
        options:
          munge: {description: For every host., type: list, elements: str}
          controller: {description: For slurm_controller., type: list, elements: str}
          compute: {description: For slurm_compute., type: list, elements: str}
          login: {description: For slurm_login., type: list, elements: str}
          database: {description: For slurm_database., type: list, elements: str}
      slurm_database_buffer_mib:
        description: MariaDB's buffer pool. The default is an eighth of the host's memory, up to 4096.
        type: int
      gpuyard_hardware_root:
        description: The folder that holds sys, proc and dev. The lab sets it.
        type: str
        default: /
      gpuyard_verify:
        description: When to run the proof's jobs. "auto" is until a node has passed on its configuration.
        type: str
        choices: [auto, always, never]
        default: auto
      gpuyard_verify_user:
        description: The ordinary user whose jobs prove the GPUs.
        type: str
        default: gpuyard-proof
      gpuyard_load_test_interval:
        description: Seconds after which an idle GPU is tested under load again. 0 also ends the tests after failed jobs.
        type: int
        default: 86400
      gpuyard_load_test_image:
        description: An image with PyTorch for ROCm, in which this node's AMD GPUs are tested under load.
        type: str
      gpuyard_expect:
        description: What this node has to have. With less it fails.
        type: dict
        options:
          gpus: {description: Whole cards., type: int}
          ports: {description: Active RDMA ports., type: int}

      gpuyard_container_runtimes:
        description: The container runtimes for compute and login hosts. pyxis brings enroot.
        type: list
        elements: str
        choices: [enroot, pyxis, apptainer]
      gpuyard_container_packages:
        description: The site's own packages for a runtime, each a name, a URL, or a file on the Ansible machine.
        type: dict
        options:
          enroot: {description: In place of the makers' release., type: list, elements: str}
          pyxis: {description: In place of nvslurm-plugin-pyxis from the host's repositories., type: list, elements: str}
          apptainer: {description: In place of the makers' release or EPEL's package., type: list, elements: str}
      gpuyard_container_checksums:
        description: The SHA-256 of package files, by file name. Every download needs one.
        type: dict
      gpuyard_container_scratch:
        description: A folder on this host's local disk, for enroot's layers and unpacked containers.
        type: str
        default: /var/lib/gpuyard-containers
      gpuyard_tcpx:
        description: Whether jobs on several A3 High nodes get a receive datapath manager for GPUDirect-TCPX.
        type: bool
        default: false
      gpuyard_tcpx_manager_image:
        description: The Docker image of the receive datapath manager.
        type: str
        default: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.12
      gpuyard_tcpx_plugin_image:
        description: The Docker image that installs NCCL's TCPX plugin.
        type: str
        default: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpx/nccl-plugin-gpudirecttcpx-dev:v3.1.8

      slurm_cluster_name:
        description: The cluster's name. The default is the present one, or else "gpuyard".
        type: str
      slurm_partitions:
        description: The partitions. The default is "gpu" for nodes with GPUs, and "cpu" for the others.
        type: list
        elements: dict
        options:
          name: {description: Its name., type: str, required: true}
          nodes: {description: "Node names, ranges and inventory groups. The default is all.", type: list, elements: str}
          default: {description: Whether jobs go here unless they say otherwise., type: bool, default: false}
          max_time: {description: 'The longest job, in quotes, such as "2-00:00:00".', type: raw}
          options: {description: More keys for its PartitionName line., type: dict}
      slurm_conf_extra:
        description: Keys for slurm.conf, which win over gpuyard's. A list repeats a key, and null drops it.
        type: dict
      slurm_cgroup_conf_extra:
        description: Keys for cgroup.conf, likewise.
        type: dict
      slurm_extra_files:
        description: More files for /etc/slurm on every host, as name and text. One that starts with "#!" is executable.
        type: dict
      slurm_memory_percent:
        description: How much of a node's memory jobs may have.
        type: int
        default: 95
      slurm_bind_cpus:
        description: Keep each job on its own cores.
        type: bool
        default: true
      slurm_configless:
        description: Compute nodes fetch their files from the controller.
        type: bool
        default: false
      slurm_takeover:
        description: Replace a slurm.conf that gpuyard did not write, keeping a backup and the cluster's name and state.
        type: bool
        default: false
      slurm_munge_key:
        description: The munge key in base64, from a vault. The default is the key in use, or else a new one.
        type: str
        no_log: true
      slurm_health_check_interval:
        description: Seconds between health checks. 0 turns them off, with the checks around jobs and the watch for Xids.
        type: int
        default: 300
      slurm_health_check_max_drained:
        description: The most nodes that may be out for faults that are not fatal. The default is a quarter, at least 1.
        type: int
      gpuyard_accept_hardware:
        description: Nodes whose present hardware is accepted although something is lost. Pass it for one run, with -e.
        type: list
        elements: str
      gpuyard_drain_timeout:
        description: Seconds to wait for each batch of drained nodes to be idle.
        type: int
        default: 600
      gpuyard_drain_batch:
        description: How many busy nodes to drain at a time. The default is a quarter of all nodes, at least 1.
        type: int
      gpuyard_register_timeout:
        description: Seconds to wait for nodes to register before a change is rolled back.
        type: int
        default: 60
      gpuyard_reboot_timeout:
        description: Seconds that a rolling reboot waits for a node to answer, and again for its slurmd to start.
        type: int
        default: 1200
      gpuyard_confirm:
        description: Let this run take away what its plan lists as going. Give it with -e, for one run.
        type: bool
        default: false
      gpuyard_break_lock:
        description: Take the lock from a run on another machine that is known to be dead.
        type: bool
        default: false

      slurm_fair_use:
        description: Turns on accounts, fair-share priority, limits and preemption. It needs the group slurm_database.
        type: dict
        options:
          gpus_per_user: {description: The most GPUs that one user's jobs hold at once in the QOS normal., type: int}
          default_time: {description: "The limit of a job that names none, such as 4h.", type: raw}
          debug_time: {description: The limit in the partition debug. 0 leaves it out., type: raw, default: 30m}
          accounts:
            description: Groups that share the cluster. Those of gpuyard_users who are in none get the account users.
            type: list
            elements: dict
            options:
              name: {description: Its name., type: str, required: true}
              users: {description: A user's first account is the default one., type: list, elements: str}
              shares: {description: Its weight against the other accounts. The default is 1., type: int}
              gpus: {description: The most GPUs that all its jobs hold at once., type: int}
              qos: {description: What its users may use. The first is their default., type: list, elements: str}
          qos:
            description: More QOS, or settings for normal, preemptible and uncapped.
            type: list
            elements: dict
            options:
              name: {description: Its name., type: str, required: true}
              users: {description: "Who may use it, besides the accounts that list it.", type: list, elements: str}
              gpus_per_user: {description: The most GPUs that one user's jobs hold at once in it., type: int}
              max_time: {description: "The longest job, such as 2d.", type: raw}
              priority: {description: Its jobs go before those of a QOS with less., type: int}
              preemptible: {description: Whether its jobs make way for others., type: bool}
              grace_time: {description: How long a preempted job has to save. The default is 2m., type: raw}

      gpuyard_driver:
        description: The GPU driver to install and hold, such as nvidia-580.95.05, nvidia-proprietary-580.95.05 or amd-30.20.1.
        type: str
      gpuyard_driver_repository:
        description: The address of a mirror that has the folders of the vendor's server. The default is that server.
        type: str
      gpuyard_driver_key:
        description: The text of the public key that signs the repository. The default is the vendor's, checked by fingerprint.
        type: str
      gpuyard_driver_switches:
        description: Which NVLink switches the machine has, and so whether it gets Fabric Manager. In an image auto is none.
        type: str
        choices: [auto, none, nvswitch, nvlink5]
        default: auto

      slurm_job_scratch:
        description: A folder on each node's own disk, in which every job gets a folder that goes when the job ends.
        type: str
      slurm_job_hooks:
        description: Run the programs in /etc/slurm/prolog.d and /etc/slurm/epilog.d around every job.
        type: bool
        default: false

      gpuyard_login_tools:
        description: Give every user of the login nodes the command gpuyard, in the version of this collection.
        type: bool
        default: false

      gpuyard_host_names:
        description: Give each host its name from the inventory, and every host's address in /etc/hosts.
        type: bool
        default: false
      gpuyard_clock:
        description: Keep all clocks on the controller's time with chrony.
        type: bool
        default: false
      gpuyard_clock_servers:
        description: The site's time servers. The default is those of the distribution's chrony.
        type: list
        elements: str
      gpuyard_shared_home:
        description: The NFS home as HOST:/FOLDER. A host of the cluster is set up to serve it; any other is a filer.
        type: str
      gpuyard_shared_home_path:
        description: Where every host sees the shared home.
        type: str
        default: /home

      gpuyard_users:
        description: Users for every host, with the same ids and SSH keys.
        type: list
        elements: dict
        options:
          name: {description: The login name., type: str, required: true}
          uid: {description: The id of the user and of their own group., type: int, required: true}
          groups: {description: Further groups., type: list, elements: str}
          ssh_keys: {description: Lines as in authorized_keys. A list or one text., type: raw}
          shell: {description: A new user gets /bin/bash., type: str}
          state: {description: An absent user cannot log in., type: str, choices: [present, absent], default: present}
      gpuyard_groups:
        description: Groups for every host, as name and gid.
        type: dict
      gpuyard_job_limits:
        description: Unlimited locked memory for logins and jobs, and no removal of shared memory at logout.
        type: bool
        default: false
      gpuyard_ssh_guard:
        description: Let users log in to a compute node only while they have a job there. On where a user has ssh_keys.
        type: bool
      gpuyard_ssh_guard_admin_groups:
        description: Groups whose members always get in, as do root and the user that Ansible logs in as.
        type: list
        elements: str
        default: [sudo, wheel]

      gpuyard_alerts_webhook:
        description: A URL, from a vault, to which the controller posts drains and failed proofs as JSON.
        type: str
        no_log: true
      gpuyard_alerts_slack:
        description: The URL of a Slack incoming webhook, from a vault, for the same.
        type: str
        no_log: true
      gpuyard_metrics:
        description: Run a Prometheus exporter on each node and on the controller, and show real use in the monitor.
        type: bool
        default: false
      gpuyard_metrics_port:
        description: The exporters' port.
        type: int
        default: 9809
      gpuyard_metrics_allow:
        description: Names, addresses or networks that may read the exporters beside the cluster's hosts, such as Prometheus's.
        type: list
        elements: str
      gpuyard_metrics_idle_after:
        description: Seconds without any work after which a GPU that a job holds counts as idle.
        type: int
        default: 900

      gpuyard_fabric:
        description: Install the RDMA packages on compute nodes, and drain a node while one of its ports is down or slow.
        type: bool
        default: false
      gpuyard_fabric_ignore:
        description: Adapters, ports or PCI addresses that never drain a node. The wildcards * and ? work.
        type: list
        elements: str

      gpuyard_backup_file:
        description: On the Ansible machine, the file or folder that backup.yml writes to, or the file that restore.yml reads.
        type: str
      gpuyard_restore_replace:
        description: Let restore.yml replace a queue and a database that are still there. Pass it for one run, with -e.
        type: bool
        default: false
      gpuyard_restore_lose_jobs:
        description: Let restore.yml go on although it costs the jobs that it names. Pass it for one run, with -e.
        type: bool
        default: false
