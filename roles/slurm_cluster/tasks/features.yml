---
- name: Undo each feature that was turned off
  ansible.builtin.include_role:
    name: gpuyard.cluster.{{ _slurm_cluster_feature }}
    tasks_from: "off.yml"
    rolespec_validate: false
  loop: "{{ _gpuyard_host.features_to_undo }}"
  loop_control:
    loop_var: _slurm_cluster_feature

- name: Make gpuyard's folder
  ansible.builtin.file:
    path: /var/lib/gpuyard
    state: directory
    mode: "0755"

# First, so that a feature which fails half-way is undone too.
- name: Note which features are on
  ansible.builtin.copy:
    content: "{{ _gpuyard_host.features | join(' ') }}\n"
    dest: /var/lib/gpuyard/site-parts
    mode: "0644"

- name: Set up each feature that is on
  ansible.builtin.include_role:
    name: gpuyard.cluster.{{ _slurm_cluster_feature }}
    rolespec_validate: false
  loop: "{{ _gpuyard_host.features | reject('in', _slurm_cluster_first_features) | list }}"
  loop_control:
    loop_var: _slurm_cluster_feature
