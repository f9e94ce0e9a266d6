---
- name: Install slurmctld
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: packages.yml
  vars:
    _slurm_common_part: controller
    _slurm_common_packages: {debian: [slurmctld, slurm-client], el: [slurm, slurm-slurmctld]}
    _slurm_common_tools: [logrotate]

- name: Make the folder for the queue's state
  ansible.builtin.file:
    path: /var/lib/slurm/slurmctld
    state: directory
    owner: "{{ omit if ansible_check_mode else 'slurm' }}"
    mode: "0755"

- name: Rotate its log
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: logrotate.yml
  vars:
    _slurm_common_daemon: slurmctld
