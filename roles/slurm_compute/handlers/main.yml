---
- name: Reload systemd
  ansible.builtin.systemd_service:
    daemon_reload: true
  when: not _gpuyard_host.baking

- name: Apply the udev rule
  ansible.builtin.command: udevadm trigger --settle --subsystem-match=drm --subsystem-match=kfd
  changed_when: true
