---
- name: Examine each node
  gpuyard.cluster._examine:
    mode: "{{ _slurm_verify_mode | default(none) }}"
  when: "'slurm_compute' in group_names"
  register: _gpuyard_proof

- name: Judge the nodes, and put a failure down to the right hosts
  block:
    # A block of its own: Ansible fails the other hosts twice over a task that runs once, which skips their rescue.
    - name: Judge the nodes
      block:
        - name: Prove each node's GPUs with real jobs
          gpuyard.cluster._report:
            unfinished: "{{ _gpuyard_unfinished | default([]) }}"
          delegate_to: "{{ groups['slurm_controller'][0] | default(inventory_hostname) }}"
          run_once: true
          register: _gpuyard_report
  rescue:
    - name: Fail the hosts that the error is about
      gpuyard.cluster._blame:
        hosts: "{{ _gpuyard_report.blamed | default([]) }}"
      any_errors_fatal: true

    # Reached only if none of those hosts is here, as in a play with `serial`.
    - name: Stop all the same
      gpuyard.cluster._blame:
