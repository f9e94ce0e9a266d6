---
- name: Prove the cluster, and sum up whatever happens
  block:
    - name: Prove the cluster
      ansible.builtin.import_tasks: prove.yml
      vars:
        _gpuyard_summarised: true
  always:
    - name: Sum up the run
      gpuyard.cluster._summary:
      run_once: true
