---
- name: Check the archive
  gpuyard.cluster._controller_restore:
    step: check
  run_once: true
  register: _gpuyard_archive

- name: Read the controller's records and queue
  gpuyard.cluster._control:
    action: look
  delegate_to: "{{ groups['slurm_controller'][0] }}"
  run_once: true
  register: _gpuyard_control

- name: Inspect each host
  gpuyard.cluster._inspect:
  ignore_unreachable: true
  register: _gpuyard_host

- name: Find the jobs that have run since the backup
  gpuyard.cluster._controller_restore:
    step: look
  ignore_unreachable: true
  register: _gpuyard_census

- name: Decide what to restore
  gpuyard.cluster._controller_restore:
    step: decide
  run_once: true
  register: _gpuyard_restore

- name: Put the backup in place
  ansible.builtin.include_tasks: restore.yml
  when: not ansible_check_mode and inventory_hostname in _gpuyard_restore.parts.values()
