---
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require a controller and compute nodes
      gpuyard.cluster._require_groups:

- name: Test the fabric with a collective
  hosts: "{{ 'slurm_login[0]' if groups.slurm_login | default([]) else 'slurm_controller[0]' }}"
  gather_facts: false
  roles:
    - gpuyard.cluster.nccl
