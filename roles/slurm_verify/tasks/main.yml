---
- name: Examine each node
  gpuyard.cluster._examine:
    mode: "{{ _slurm_verify_mode | default(none) }}"
  when: "'slurm_compute' in group_names"
  register: _gpuyard_proof

- name: Prove each node's GPUs with real jobs
  gpuyard.cluster._report:
    unfinished: "{{ _gpuyard_unfinished | default([]) }}"
  delegate_to: "{{ groups['slurm_controller'][0] | default(inventory_hostname) }}"
  run_once: true
