---
# A run that changes the cluster does this under its lock, and not again afterwards.
- name: Guard SSH, if a user's login joins their job and the admin still gets in
  gpuyard.cluster._ssh_guard_trial:
  when: _slurm_cluster_locked | default(false) or ansible_check_mode or not _gpuyard_plan.needed
