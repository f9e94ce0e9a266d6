---
- name: Install slurmdbd and MariaDB
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: packages.yml
  vars:
    _slurm_common_part: database
    _slurm_common_packages: {debian: [slurmdbd, slurm-client], el: [slurm, slurm-slurmdbd]}
    _slurm_common_tools: [mariadb-server, logrotate]

- name: Configure and start them
  ansible.builtin.include_tasks: run.yml
  when: not _gpuyard_host.baking and not _slurm_common_found is changed

- name: Rotate slurmdbd's log
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: logrotate.yml
  vars:
    _slurm_common_daemon: slurmdbd
