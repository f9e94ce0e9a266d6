---
- name: Run the cluster, and sum up whatever happens
  block:
    - name: Read, plan, change and prove
      ansible.builtin.import_tasks: run.yml
      vars:
        _gpuyard_summarised: true
  always:
    - name: Sum up the run
      gpuyard.cluster._summary:
      run_once: true
