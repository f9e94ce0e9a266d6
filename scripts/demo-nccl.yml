---
# The lab of `make demo-nccl`. Four nodes are the fewest among which a bad one can be named.
name: demo-nccl
containers: true
nodes:
  - {name: controller, groups: [slurm_controller, slurm_login]}
  - {name: compute-01, gpus: "a100:2"}
  - {name: compute-02, gpus: "a100:2"}
  - {name: compute-03, gpus: "a100:2"}
  - {name: compute-04, gpus: "a100:2"}
vars:
  gpuyard_container_runtimes: [apptainer]
  gpuyard_container_packages:
    # What `scripts/set-up apptainer` makes.
    apptainer: ["{{ playbook_dir | realpath | dirname }}/.venv/apptainer.deb"]
