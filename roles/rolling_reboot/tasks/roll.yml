---
- name: Take the cluster's lock
  gpuyard.cluster._rolling_reboot:
    step: begin
    generation: "{{ _gpuyard_roll.generation }}"
    due: "{{ _gpuyard_roll.due }}"
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true

- name: Roll
  block:
    - name: Take each batch in turn
      ansible.builtin.include_tasks: turn.yml
      loop: "{{ range(_gpuyard_roll.batches) | list }}"
      loop_control:
        loop_var: _rolling_reboot_batch
  always:
    - name: Give back the lock, and nodes that were drained in vain
      gpuyard.cluster._rolling_reboot:
        step: end
      delegate_to: "{{ _rolling_reboot_controller }}"
      run_once: true
