---
# First, since slurmdbd starts in its role, and a host is neither renamed nor stepped under a daemon.
- name: Set up the host's name and clock
  ansible.builtin.include_role:
    name: gpuyard.cluster.{{ _slurm_cluster_feature }}
    rolespec_validate: false
  loop: "{{ _slurm_cluster_first_features | select('in', _gpuyard_host.features) | list }}"
  loop_control:
    loop_var: _slurm_cluster_feature

- name: Hand out the munge key
  ansible.builtin.include_role:
    name: gpuyard.cluster.munge
    tasks_from: key.yml
    rolespec_validate: false

- name: Set up Slurm's user, folders and packages
  ansible.builtin.include_role:
    name: gpuyard.cluster.slurm_common

- name: Set up munge
  ansible.builtin.include_role:
    name: gpuyard.cluster.munge

# A login host needs only its packages.
- name: Set up the daemon of each of the host's groups
  ansible.builtin.include_role:
    name: gpuyard.cluster.slurm_{{ _slurm_cluster_group }}
  loop: [database, controller, compute]
  loop_control:
    loop_var: _slurm_cluster_group
  when: _slurm_cluster_group in _gpuyard_host.groups

- name: Set up containers
  ansible.builtin.include_role:
    name: gpuyard.cluster.containers
  when: _gpuyard_host.containers

- name: Set up TCPX
  ansible.builtin.include_role:
    name: gpuyard.cluster.tcpx
  when: _gpuyard_host.tcpx | length > 0

- name: Set up the other features
  ansible.builtin.include_tasks: features.yml
  when: _gpuyard_host.features | length > 0 or _gpuyard_host.features_had | length > 0
