---
argument_specs:
  main:
    short_description: Prove with real jobs that Slurm schedules and fences every GPU
    description:
      - A step of the role slurm_cluster, which documents every variable.
    options:
      gpuyard_verify:
        description: When to run the proof's jobs.
        type: str
        choices: [auto, always, never]
      gpuyard_verify_user:
        description: The ordinary user whose jobs prove the GPUs.
        type: str
