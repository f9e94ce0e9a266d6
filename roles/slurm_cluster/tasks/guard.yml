---
# A run that changes the cluster has done this already, under its lock.
- name: Guard SSH, if a user's login joins their job and the admin still gets in
  gpuyard.cluster._guard_ssh:
  when: ansible_check_mode or not _gpuyard_plan.needed
  register: _gpuyard_guard
