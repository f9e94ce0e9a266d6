---
- name: Check the queue once more and begin the change
  gpuyard.cluster._control:
    action: begin
    change: "{{ _gpuyard_step.change }}"
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true

- name: Give each host its files
  gpuyard.cluster._deliver:
    action: install
    step: "{{ _gpuyard_step.id }}"
    host_plan: "{{ _gpuyard_step.host_plans[inventory_hostname] }}"
    files: "{{ _gpuyard_step.files }}"
  when: inventory_hostname in _gpuyard_step.host_plans
  register: _gpuyard_installed

- name: Have slurmctld read the files
  gpuyard.cluster._control:
    action: activate
    change: "{{ _gpuyard_step.change }}"
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true
  register: _gpuyard_activated

- name: See that each slurmd runs on them
  gpuyard.cluster._deliver:
    action: confirm
    step: "{{ _gpuyard_step.id }}"
    host_plan: "{{ _gpuyard_step.host_plans[inventory_hostname] }}"
    since: "{{ _gpuyard_installed.since }}"
  when: inventory_hostname in _gpuyard_step.host_plans and not _gpuyard_activated.problem
  register: _gpuyard_confirmed

- name: Wait for the nodes to register, then keep the files as good
  gpuyard.cluster._control:
    action: settle
    change: "{{ _gpuyard_step.change }}"
    seconds: "{{ _gpuyard_rounds.register_timeout }}"
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true
  when: not _gpuyard_activated.problem
  register: _gpuyard_settled
