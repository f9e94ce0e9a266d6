---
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

- name: Install the program that tests nodes and holds them until they pass
  gpuyard.cluster._node_program:
    entry: cluster.proof.main
    dest: /usr/local/sbin/gpuyard-proof
  register: _slurm_controller_program

- name: Install its service
  ansible.builtin.copy:
    src: gpuyard-proof.service
    dest: /etc/systemd/system/gpuyard-proof.service
    mode: "0644"
  register: _slurm_controller_unit

- name: Start that service
  ansible.builtin.systemd_service:
    name: gpuyard-proof
    daemon_reload: "{{ _slurm_controller_unit is changed }}"
    enabled: true
    state: "{{ 'restarted' if _slurm_controller_program is changed or _slurm_controller_unit is changed else 'started' }}"
  when: not _gpuyard_host.baking and not (ansible_check_mode and _slurm_controller_unit is changed)
