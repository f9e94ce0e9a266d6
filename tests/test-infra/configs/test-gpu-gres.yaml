---
# The cluster that tests/test-gpu-gres-framework.sh starts. docs/admin/lab.md describes the keys.
name: test
system: debian13
nodes:
  - name: controller
    groups: [slurm_controller, slurm_login]
  - name: compute-01
    gpus: rtx4090:2
  - name: compute-02
    gpus: a100:4
  - name: compute-03
    gpus: h100:1
