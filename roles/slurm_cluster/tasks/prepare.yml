---
- name: Run the roles
  ansible.builtin.import_tasks: roles.yml

- name: Put changed units and rules to use
  ansible.builtin.meta: flush_handlers

- name: Note what the roles left, so that later runs can pass them over
  gpuyard.cluster._applied_state:
    inputs: "{{ _gpuyard_plan.prepare[inventory_hostname] }}"
    paths: "{{ _slurm_cluster_watched + _gpuyard_host.features_watched + _containers_configured.watched | default([]) }}"

- name: Inspect the host again, now that it has Slurm
  gpuyard.cluster._inspect:
  register: _gpuyard_host
