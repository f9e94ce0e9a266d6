---
# First, since slurmdbd starts in its role, and a host is neither renamed nor stepped under a daemon.
- name: Set up the host's name and clock
  ansible.builtin.include_role:
    name: gpuyard.cluster.{{ _slurm_cluster_site_part }}
    rolespec_validate: false
  loop: "{{ _slurm_cluster_first_parts | select('in', _gpuyard_host.site) | list }}"
  loop_control:
    loop_var: _slurm_cluster_site_part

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
- name: Set up each part that the host plays
  ansible.builtin.include_role:
    name: gpuyard.cluster.slurm_{{ _slurm_cluster_part }}
  loop: [database, controller, compute]
  loop_control:
    loop_var: _slurm_cluster_part
  when: _slurm_cluster_part in _gpuyard_host.parts

- name: Set up containers
  ansible.builtin.include_role:
    name: gpuyard.cluster.containers
  when: _gpuyard_host.containers

- name: Set up TCPX
  ansible.builtin.include_role:
    name: gpuyard.cluster.tcpx
  when: _gpuyard_host.tcpx | length > 0

- name: Set up the site's other parts
  ansible.builtin.include_tasks: site.yml
  when: _gpuyard_host.site | length > 0 or _gpuyard_host.site_had | length > 0
