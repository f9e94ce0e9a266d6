---
- name: Give the host its users, their keys and their homes
  gpuyard.cluster._users:
    desired: "{{ _gpuyard_host.features.users.desired }}"
  register: _users_made

# Where root is squashed, the file server has made them in the task above.
- name: Look again for the homes that this host cannot make
  gpuyard.cluster._users:
    desired: "{{ _gpuyard_host.features.users.desired }}"
    again: true
  when: _users_made.homeless | length > 0
