---
- name: Keep Slurm's reason
  ansible.builtin.set_fact:
    _slurm_cluster_refusal: "{{ _slurm_cluster_problems }}"
  run_once: true

- name: Stop, since there are no earlier files to go back to
  ansible.builtin.fail:
    msg: "{{ _slurm_cluster_refusal }}"
  run_once: true
  when: not _gpuyard_step.reversible

- name: Show why the change is undone
  ansible.builtin.debug:
    msg: "{{ _slurm_cluster_refusal }}"
  run_once: true

- name: Plan the way back
  gpuyard.cluster._plan:
    stage: rollback
  run_once: true
  register: _gpuyard_step

- name: Put the last good files to use
  ansible.builtin.import_tasks: transition.yml

- name: Fail with Slurm's reason
  ansible.builtin.fail:
    msg: |-
      {{ _slurm_cluster_refusal }}
      The change was rolled back: the last good files are in place.
      {{ _slurm_cluster_problems and 'But with them, too: ' ~ _slurm_cluster_problems }}
  run_once: true
