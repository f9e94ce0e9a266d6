---
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    # Otherwise the next play would match no host, and the run would end well with nothing tested.
    - name: Require a host that can submit jobs
      ansible.builtin.assert:
        that: (groups.slurm_login | default([]) + groups.slurm_controller | default([])) | length > 0
        fail_msg: The inventory has no host in slurm_login or slurm_controller. Put a login node in slurm_login.
        quiet: true

- name: Burn in the nodes
  hosts: "{{ 'slurm_login[0]' if groups.slurm_login | default([]) else 'slurm_controller[0]' }}"
  gather_facts: false
  roles:
    - gpuyard.cluster.burn_in
