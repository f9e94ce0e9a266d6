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
          when: not packer_build | default(false) | bool
      rescue:
        - name: Sum up the run
          gpuyard.cluster._summary:
          run_once: true

        - name: Stop
          gpuyard.cluster._blame:

- name: Take the inventory to a proven Slurm cluster
  # Packer's host is in no group. A pattern for the others, since naming an absent group draws a warning.
  hosts: "{{ 'all' if packer_build | default(false) | bool else '~slurm_(controller|compute|login|database)$' }}"
  gather_facts: false
  become: true
  tasks:
    - name: Run the role slurm_cluster
      ansible.builtin.import_role:
        name: gpuyard.cluster.slurm_cluster
        # Its main.yml makes the same choice while the play runs, which costs a fork for each host.
        tasks_from: "{{ 'image.yml' if packer_build | default(false) | bool else 'cluster.yml' }}"
        # Its first task validates the same specification, without printing all of it on a fault.
        rolespec_validate: false
