---
- name: Configure and start MariaDB and slurmdbd
  ansible.builtin.include_tasks: run.yml
  when:
    - not _gpuyard_host.baking
    - not (ansible_check_mode and _slurm_common_packages.installed | intersect(['database', 'mariadb']) | length > 0)

- name: Rotate slurmdbd's log
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: logrotate.yml
  vars:
    _slurm_common_daemon: slurmdbd
