---
- name: Install Slurm's commands
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: packages.yml
  vars:
    _slurm_common_part: login
    _slurm_common_packages: {debian: [slurm-client], el: [slurm]}
