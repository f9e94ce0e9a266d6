---
- name: Bake a node image
  hosts: all
  gather_facts: false
  become: true
  vars:
    packer_build: true
  tasks:
    - name: Run the role slurm_cluster
      ansible.builtin.import_role:
        name: gpuyard.cluster.slurm_cluster
        # Its first task validates the same specification, without printing all of it on a fault.
        rolespec_validate: false
