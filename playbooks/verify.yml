---
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Check the groups, and sum up if that ends the run
      block:
        - name: Require a controller and compute nodes
          gpuyard.cluster._require_groups:
          run_once: true
          vars:
            _gpuyard_summarised: true
      rescue:
        - name: Sum up the run
          gpuyard.cluster._summary:
          run_once: true

        - name: Stop
          gpuyard.cluster._blame:

- name: Prove that Slurm schedules and fences every GPU
  hosts: slurm_compute
  gather_facts: false
  become: true
  vars:
    _slurm_verify_mode: always
  tasks:
    - name: Run the role slurm_verify
      ansible.builtin.import_role:
        name: gpuyard.cluster.slurm_verify
        # Its first task validates every variable, and a fault there still ends with the summary.
        rolespec_validate: false
