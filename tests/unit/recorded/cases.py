"""What is recorded: a small project with an input of each format, the commands that run them, and submit's options."""

import json

BACKENDS = ("slurm", "sge", "docker", "local", "k8s", "argo", "gce")
IMAGE = "registry.example/team/train:1"
ENVIRONMENT = {"USER": "ada", "LOGNAME": "ada", "TOKEN": "a-secret-value"}

_MODEL = {"name": "net", "dockerfile": "docker/torch", "scripts": "scripts/net/run.sh", "args": "-s 3", "n_gpus": "1"}
# Without it, the GPUs of this machine would decide.
_VENDOR = {"gpu_vendor": "NVIDIA", "guest_os": "UBUNTU"}
_TORCHRUN = {"launcher": "torchrun", "nnodes": 2}

PROJECT = {
    "train.py": "print('loss 0.5')\n",
    "install.sh": "true\n",
    "patch.yaml": "spec:\n  priorityClassName: high\n",
    "job.sbatch": """\
#!/bin/bash
#SBATCH --job-name=tune
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=01:30:00
python train.py "$@"
""",
    "base.json": '{"train_config": {"lrate": 0.1}}\n',
    "grid.yaml": """\
meta_job_args:
  project_name: line
  experiment_type: hyperparameter-search
  base_train_fname: train.py
  base_train_config: base.json
  experiment_dir: experiments/grid
param_search_args:
  search_logging: {eval_metrics: loss, max_objective: false, problem_type: final}
  search_resources: {max_running_jobs: 3, random_seeds: [1, 2]}
  search_config:
    search_type: Grid
    search_params:
      real:
        lrate: {begin: 0.1, end: 0.5, bins: 2}
single_job_args:
  job_name: line
  num_logical_cores: 2
  num_gpus: 1
  memory_per_job: 200
  use_conda_venv: false
  use_venv_venv: false
  time_per_job: "00:00:05"
""",
    "pipeline.yaml": """\
name: words
experiment_id: "7"
image: registry.example/team/words:1
stages:
  - name: split
    type: custom
    command: sh -c 'sort /texts/words.txt > /out/words.txt'
    resources:
      requests: {cpu: 500m, memory: 256Mi}
      limits: {cpu: "1", memory: 1200Mi}
    blob_storage_config: {container: texts, blob_url: "https://storage.blob.core.windows.net", mount_path: /texts}
    artifacts:
      outputs:
        - {name: words, path: /out/words.txt}
  - name: count
    type: custom
    command: wc -l /in/words.txt
    depends_on: [split]
    params: {TOP: "3"}
    artifacts:
      inputs:
        - {name: words, path: /in/words.txt}
""",
    "models.json": json.dumps([_MODEL]),
    "docker/torch.ubuntu.Dockerfile": f"# CONTEXT {_VENDOR}\nARG BASE_DOCKER=ubuntu:24.04\nFROM $BASE_DOCKER\n",
    "scripts/net/run.sh": "echo performance: 7 steps/s\n",
    "docker.json": json.dumps(_VENDOR),
    "slurm.json": json.dumps(_VENDOR | {"slurm": {"partition": "gpu", "gpus_per_node": 1, "time": "00:30:00"}}),
    "slurm-2.json": json.dumps(_VENDOR | {"slurm": {"nodes": 2, "gpus_per_node": 2}, "distributed": _TORCHRUN}),
    "k8s-2.json": json.dumps(
        _VENDOR | {"k8s": {"gpu_count": 2, "cpu": "2", "memory": "4Gi"}, "distributed": _TORCHRUN}
    ),
}

# Each runs on every backend. A file is shown in full where it first appears, so the plain cases come first.
# "{image}" is --image, but nothing on the backend that has no containers.
FORMATS = (
    "submit {target} -- python train.py",
    f"submit {{target}} --image {IMAGE} -- python train.py",
    "submit {target} {image} job.sbatch --fast",
    "submit {target} {image} --gpus 2 --launcher torchrun -- train.py",
    "submit {target} {image} --gpus 2 --nodes 2 --launcher torchrun --checkpoint --time 1h -- train.py",
    "submit {target} {image} --array 4%2 --snapshot --secret TOKEN -- python train.py",
    "experiment run grid.yaml {target} {image}",
    "pipeline start {target}",
    # Without a host, it would look at the GPUs of this machine.
    "model run --tags net {target} -f docker.json --host box.example",
    "model run --tags net {target} -f slurm.json",
    "model run --tags net {target} -f slurm-2.json --registry registry.example/team",
    "model run --tags net {target} -f k8s-2.json --registry registry.example/team",
    "nccl run {target} {image}",
    "nccl run {target} {image} --nodes 1 --gpus-per-node 2",
    "burn-in {target} {image} --duration 90s",
)

# Each is added to `submit -- python train.py`, which has an image unless the backend has no containers.
OPTIONS = (
    "--name tune",
    "--nodes 2",
    "--tasks-per-node 2",
    "--gpus 1",
    "--gpus a100:1",
    "--cpus 4",
    "--memory 16G",
    "--time 1h30m",
    "--exclusive",
    "--array 3",
    "--array 6%2",
    "--array 1,3,5-7",
    "--partition gpu",
    "--account physics",
    "--qos high",
    "--constraint fast",
    "--nodelist gpu01",
    "--exclude gpu02",
    "--image /images/train.sqsh",
    "--image /images/train.sif",
    "--runtime apptainer",
    "--runtime pyxis",
    "--stage-image",
    "--mount /data:/in:ro",
    "--workdir /data",
    "--snapshot",
    "--venv /opt/venv",
    "--conda science",
    "--module cuda",
    "--env MODE=fast",
    "--secret TOKEN",
    "--checkpoint --time 1h",
    "--checkpoint --time 1h --checkpoint-signal USR2 --checkpoint-before 5m --requeues 1",
    *(
        f"--launcher {name} --gpus 2"
        for name in ("mpi", "ranks", "script", "deepspeed", "megatron", "torchtitan", "vllm", "sglang")
    ),
    "--port 8000",
    "--sbatch=--reservation=x",
    "--srun=--label",
    "--qsub=-notify",
    "--docker=--ipc=host",
    "--selector pool=gpu",
    "--toleration gpu=yes:NoSchedule",
    "--gpu-resource amd.com/gpu --gpus 1",
    "--service-account trainer",
    "--pull-secret login",
    "--claim data:/in:ro",
    "--output-claim results",
    "--output-storage-class fast",
    "--output-size 5G",
    "--output-in-log",
    "--pod-patch patch.yaml",
    "--retries 2",
    "--gather 5m",
    "--spot",
    "--tpu v6e-4",
    "--machine-type n2-standard-8",
    "--disk-gb 200",
    "--image-family debian-cloud/debian-12",
    "--vm-install install.sh",
    "--vm-service-account vm@example.org",
    "--subnet private",
    "--private-address",
    "--disk-type pd-ssd",
    "--project science",
    "--zone us-central1-a",
    "--bucket results",
    "--max-vms 2",
    "--namespace science",
    "--host login.example",
    "--host login.example --jump-host gate.example --ssh-port 2222",
    "--clusters east",
    "--folder /shared/gpuyard",
    "--interactive",
)
