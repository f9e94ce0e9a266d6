---
- name: Drain the batch, wait for its jobs to end, and reserve it
  gpuyard.cluster._rolling_reboot:
    step: take
    batch: "{{ _rolling_reboot_batch }}"
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true
  register: _gpuyard_batch

- name: Make each node ready
  when: inventory_hostname in _gpuyard_batch.hosts
  block:
    - name: See that no job is left on the node
      gpuyard.cluster._rolling_reboot:
        step: require_no_job

    - name: Change the driver
      ansible.builtin.include_role:
        name: gpuyard.cluster.gpu_driver
        tasks_from: change.yml
        rolespec_validate: false
      when: _rolling_reboot_changes

    - name: Note that the node is ready
      ansible.builtin.set_fact:
        _gpuyard_rolled: {reached: ready}
  rescue:
    - name: Note why the node is not ready
      ansible.builtin.set_fact:
        _gpuyard_rolled:
          problem: "before its reboot: {{ ansible_failed_result.msg | default(ansible_failed_task.name) }}"

- name: Look at the queue once more
  gpuyard.cluster._rolling_reboot:
    step: clear
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true
  register: _gpuyard_batch

- name: Bring each node back
  when: inventory_hostname in _gpuyard_batch.hosts
  block:
    - name: Reboot
      ansible.builtin.reboot:
        reboot_command: systemctl reboot
        boot_time_command: "{{ _gpuyard_roll.boot_command }}"
        reboot_timeout: "{{ _gpuyard_roll.reboot_timeout }}"
      when: _gpuyard_batch.hosts[inventory_hostname].reboot

    - name: See that the wanted driver runs
      ansible.builtin.include_role:
        name: gpuyard.cluster.gpu_driver
        tasks_from: verify.yml
        rolespec_validate: false
      when:
        - "'gpu_driver' in _gpuyard_host.features"
        - _rolling_reboot_changes or not _gpuyard_host.driver_pending

    - name: Wait for slurmd, and check the node's health
      gpuyard.cluster._rolling_reboot:
        step: require_health
        seconds: "{{ _gpuyard_roll.reboot_timeout }}"

    - name: Note that the node is back
      ansible.builtin.set_fact:
        _gpuyard_rolled: {reached: back}
  rescue:
    - name: Note why the node is not back
      ansible.builtin.set_fact:
        _gpuyard_rolled:
          problem: >-
            {{ 'it did not come back within ' ~ _gpuyard_roll.reboot_timeout ~ ' s.'
               if ansible_failed_result.rebooted | default(false)
               else ansible_failed_result.msg | default(ansible_failed_task.name) }}

- name: Wait for the nodes to register, and open them to the proof alone
  gpuyard.cluster._rolling_reboot:
    step: admit
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true
  register: _gpuyard_batch

- name: Examine each node
  gpuyard.cluster._examine:
    mode: always
  when: inventory_hostname in _gpuyard_batch.hosts
  register: _gpuyard_proof
  # Without an answer, the next task drains the node.
  ignore_errors: true
  ignore_unreachable: true

- name: Prove the nodes with real jobs, give users those that pass, and drain the others
  gpuyard.cluster._rolling_reboot:
    step: finish
  delegate_to: "{{ _rolling_reboot_controller }}"
  run_once: true
  register: _gpuyard_batch
