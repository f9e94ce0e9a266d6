---
- name: Make a private place for the backup
  gpuyard.cluster._controller_backup:
    step: begin
  run_once: true
  register: _gpuyard_backup

- name: Save and verify
  when: not ansible_check_mode
  block:
    # Before the database, which then knows every job and account that the state names.
    - name: Fetch the controller's state, files and key
      gpuyard.cluster._controller_backup:
        step: controller
      when: "'slurm_controller' in group_names"

    - name: Fetch the accounting database
      gpuyard.cluster._controller_backup:
        step: database
      when: "'slurm_database' in group_names"

    - name: Write the archive and read it back
      gpuyard.cluster._controller_backup:
        step: finish
      run_once: true
