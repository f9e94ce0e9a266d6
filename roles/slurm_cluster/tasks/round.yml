---
- name: Drain this round's nodes
  ansible.builtin.include_tasks: drain.yml
  when: _gpuyard_rounds.rounds[_slurm_cluster_round] | length > 0

- name: Render the files for this round
  gpuyard.cluster._plan:
    stage: step
    batch: "{{ _gpuyard_rounds.rounds[_slurm_cluster_round] }}"
  run_once: true
  register: _gpuyard_step

- name: Let each node's slurmd check the files first
  gpuyard.cluster._deliver:
    action: validate
    step: "{{ _gpuyard_step.id }}"
    host_plan: "{{ _gpuyard_step.host_plans[inventory_hostname] }}"
    files: "{{ _gpuyard_step.files }}"
  when: inventory_hostname in _gpuyard_step.validators
  register: _gpuyard_validated

- name: Put the files to use
  ansible.builtin.import_tasks: transition.yml

- name: Go back to the last good files
  ansible.builtin.include_tasks: rollback.yml
  when: not _gpuyard_settled.stands | default(false)

- name: Keep what is left undone for the end of the run
  ansible.builtin.set_fact:
    _gpuyard_unfinished: "{{ _gpuyard_unfinished | default([]) + _gpuyard_step.deferred + _gpuyard_settled.failures }}"
  run_once: true
