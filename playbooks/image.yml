---
- name: Bake a node image
  hosts: all
  gather_facts: false
  become: true
  vars:
    packer_build: true
  roles:
    - gpuyard.cluster.slurm_cluster
