---
argument_specs:
  main:
    short_description: (private) Reboot compute nodes in turns, proving each before users have it again
    description:
      - The steps of the playbooks reboot and driver. The role slurm_cluster documents every variable.
    options:
      gpuyard_reboot_timeout:
        description: Seconds to wait for a rebooted node to answer, and again for its slurmd to start.
        type: int
