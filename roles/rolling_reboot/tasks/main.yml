---
# Before the hosts, so that the lock's generation also vouches for what is read from them.
- name: Read the controller's records and queue
  gpuyard.cluster._control:
    action: look
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true
  register: _gpuyard_control

- name: Inspect each node
  gpuyard.cluster._inspect:
  register: _gpuyard_host

- name: Read each node's boot, and what else it serves
  gpuyard.cluster._rolling_reboot:
    step: identify
  register: _gpuyard_identity

- name: Plan the roll
  gpuyard.cluster._rolling_reboot:
    step: plan
    driver: "{{ _rolling_reboot_driver | default(false) }}"
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true
  register: _gpuyard_roll

- name: Carry out the plan
  ansible.builtin.include_tasks: roll.yml
  when: _gpuyard_roll.batches > 0 and not ansible_check_mode

- name: Report the roll
  gpuyard.cluster._rolling_reboot:
    step: report
  run_once: true
  when: not ansible_check_mode
