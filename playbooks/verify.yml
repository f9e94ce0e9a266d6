---
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require a controller and compute nodes
      gpuyard.cluster._require_groups:

- name: Prove that Slurm schedules and fences every GPU
  hosts: slurm_compute
  gather_facts: false
  become: true
  vars:
    _slurm_verify_mode: always
  roles:
    - gpuyard.cluster.slurm_verify
