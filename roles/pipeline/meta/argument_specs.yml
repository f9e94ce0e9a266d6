---
# The defaults are those of `gpuyard pipeline start`, and live in the code that both share.
argument_specs:
  main:
    short_description: Validate a pipeline file, and run it on Docker, Slurm, Argo or ModelHub
    description:
      - Run it on one host. Check mode is a dry run.
      - It registers gpuyard_pipeline_result, whose `report` has the run's id and each stage's state.
    options:
      gpuyard_pipeline_file:
        description: "The pipeline, on the Ansible machine. Default: pipeline.yaml in the current folder."
        type: path
      gpuyard_pipeline_backend:
        description: docker (the default), slurm, sge, local, argo or modelhub.
        type: str
      gpuyard_pipeline_host:
        description:
          "The host that submits or runs Docker. Default: localhost; for Slurm a login node, else the controller."
        type: str
      gpuyard_pipeline_user:
        description:
          "The user who submits. Default: the one that Ansible logs in as, which on Slurm must not be root."
        type: str
      gpuyard_pipeline_folder:
        description: "On that host, for logs, images and artifacts. Default: ~/.local/share/gpuyard."
        type: str
      gpuyard_pipeline_image:
        description: In place of the file's image.
        type: str
      gpuyard_pipeline_secrets:
        description: Variables of the Ansible machine's shell that every stage gets as secrets.
        type: list
        elements: str
      gpuyard_pipeline_time:
        description: For each stage, such as 1h30m.
        type: raw
      gpuyard_pipeline_partition:
        description: For Slurm.
        type: str
      gpuyard_pipeline_account:
        description: For Slurm.
        type: str
      gpuyard_pipeline_qos:
        description: For Slurm.
        type: str
      gpuyard_pipeline_namespace:
        description: For Argo.
        type: str
      gpuyard_pipeline_kubeconfig:
        description: For Argo.
        type: path
      gpuyard_pipeline_kube_context:
        description: For Argo.
        type: str
      gpuyard_pipeline_service_account:
        description: For Argo.
        type: str
      gpuyard_pipeline_pull_secrets:
        description: For Argo. Secrets of the namespace that pull the image.
        type: list
        elements: str
      gpuyard_pipeline_pod_patch:
        description: For Argo. A file that is laid over each pod, as kubectl patch would.
        type: path
      gpuyard_pipeline_pyproject:
        description: For ModelHub.
        type: path
      gpuyard_pipeline_ca_file:
        description: For ModelHub. The certificates to trust.
        type: path
      gpuyard_pipeline_resume:
        description: True goes on from the pipeline's newest run on the target, and a run's id from that run.
        type: raw
      gpuyard_pipeline_wait:
        description: "Default: true, except on ModelHub. Otherwise follow the run with `gpuyard status`."
        type: bool
