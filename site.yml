---
- name: Take the inventory to a proven Slurm cluster
  ansible.builtin.import_playbook: gpuyard.cluster.site
