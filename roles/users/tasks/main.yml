---
- name: Give the host its users, their keys and their homes
  gpuyard.cluster._users:
    wish: "{{ _gpuyard_host.site.users.wish }}"
  register: _gpuyard_users

# Where root is squashed, the file server has made them in the task above.
- name: Look again for the homes that this host cannot make
  gpuyard.cluster._users:
    wish: "{{ _gpuyard_host.site.users.wish }}"
    again: true
  when: _gpuyard_users.homeless | length > 0
  register: _gpuyard_homes
