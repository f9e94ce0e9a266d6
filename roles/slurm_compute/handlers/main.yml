---
- name: Apply the udev rule
  ansible.builtin.command: udevadm trigger --settle --subsystem-match=drm --subsystem-match=kfd
  changed_when: true
