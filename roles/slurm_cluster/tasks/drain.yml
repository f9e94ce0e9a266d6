---
- name: Drain nodes and wait for their jobs to end
  gpuyard.cluster._control:
    action: drain
    nodes: "{{ _gpuyard_rounds.rounds[_slurm_cluster_round] }}"
    seconds: "{{ _gpuyard_rounds.drain_timeout }}"
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true
  register: _gpuyard_control

- name: Inspect each host again after the wait
  gpuyard.cluster._inspect:
  register: _gpuyard_host
