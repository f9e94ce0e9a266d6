---
- name: Release what gpuyard held, and stop checking Fabric Manager
  gpuyard.cluster._gpu_driver:
    action: turn_off
  register: _gpu_driver_off

- name: Say what stays held
  ansible.builtin.debug:
    msg: "{{ _gpu_driver_off.left }}"
  when: _gpu_driver_off.left | length > 0
