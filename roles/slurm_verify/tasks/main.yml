---
- name: Prove each node's GPUs with real jobs
  gpuyard.cluster._prove:
    mode: "{{ _slurm_verify_mode | default(none) }}"
  when: "'slurm_compute' in group_names"
  register: _gpuyard_proof

- name: Report the proof
  gpuyard.cluster._report:
    unfinished: "{{ _gpuyard_unfinished | default([]) }}"
  run_once: true
