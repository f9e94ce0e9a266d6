---
# The defaults are those of `gpuyard model run`, and live in the code that both share.
argument_specs:
  main:
    short_description: Build the models of a models.json here, and run them on Docker, Slurm or Kubernetes
    description:
      - Run it on one host. It registers gpuyard_models_result, whose `report` is the JSON summary.
      - With a k8s block in the context, the Ansible machine talks to the cluster itself, and no host is used.
      - Relative paths start at the project.
    options:
      gpuyard_models_backend:
        description:
          "What runs the models. local runs them as processes, without containers. Default: what the context is for."
        type: str
      gpuyard_models_host:
        description:
          "The host that submits, or runs Docker. Default: a login node, else the controller, else localhost."
        type: str
      gpuyard_models_user:
        description:
          "The user who submits. Default: the one that Ansible logs in as, which on Slurm must not be root."
        type: str
      gpuyard_models_folder:
        description:
          "On that host, for logs, images and data; every node must see it. Default: ~/.local/share/gpuyard."
        type: str
      gpuyard_models_project:
        description:
          "The folder with models.json, on the Ansible machine. Default: MODEL_DIR, else the current folder."
        type: path
      gpuyard_models_tags:
        description: Names or tags of models, or all.
        type: list
        elements: str
      gpuyard_models_manifest:
        description: Run the images of this build manifest, and build nothing.
        type: path
      gpuyard_models_context:
        description: A context. It overrides the file's keys.
        type: dict
      gpuyard_models_context_file:
        description: A context.
        type: path
      gpuyard_models_registry:
        description: Push the images there.
        type: str
      gpuyard_models_clean_docker_cache:
        description: Build without Docker's cache.
        type: bool
      gpuyard_models_timeout:
        description: "Seconds for each model. Default: its own. 0 is no limit."
        type: int
      gpuyard_models_output:
        description: "Gets a row for each result. Default: perf.csv in the project."
        type: path
      gpuyard_models_data_config:
        description: "Default: data.json in the project."
        type: path
      gpuyard_models_tools_config:
        description: Definitions of tools.
        type: path
      gpuyard_models_keep_model_dir:
        description: Keep the run directory of a model that succeeded.
        type: bool
      gpuyard_models_baseline:
        description: Compare with this earlier perf.csv, and fail on a regression.
        type: path
      gpuyard_models_tolerance:
        description: How many percent worse than the baseline a result may be.
        type: float
      gpuyard_models_lower_is_better:
        description: Metrics for which lower is better, whatever their names suggest.
        type: list
        elements: str
      gpuyard_models_higher_is_better:
        description: Metrics for which higher is better, whatever their names suggest.
        type: list
        elements: str
      gpuyard_models_wait:
        description: "Default: true. Otherwise collect the results with `gpuyard model results`."
        type: bool
