---
- name: Fetch the cluster's key, or generate it if no host has one
  gpuyard.cluster._munge_key:
    generate: "{{ _gpuyard_plan.generate_key }}"
  delegate_to: "{{ _gpuyard_plan.key_source | default(none) or inventory_hostname }}"
  run_once: true
  no_log: true
  when: not _gpuyard_host.baking and _gpuyard_plan.key_source is not none
  register: _munge_fetched

# First, so that the package does not generate a key of its own.
- name: Give this host the key
  gpuyard.cluster._munge_key:
    key: "{{ _munge_fetched.key | default(slurm_munge_key) }}"
  no_log: true
  when: not _gpuyard_host.baking
