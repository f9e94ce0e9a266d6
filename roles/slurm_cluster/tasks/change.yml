---
- name: Take the cluster's lock
  gpuyard.cluster._control:
    action: lock
    generation: "{{ _gpuyard_plan.generation }}"
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true

- name: Change the cluster
  block:
    - name: Set up the hosts that need it
      ansible.builtin.include_tasks: prepare.yml
      when: inventory_hostname in _gpuyard_plan.prepare

    - name: Read the queue, starting slurmctld if it has stopped
      gpuyard.cluster._control:
        action: revive
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
      register: _gpuyard_control

    - name: Divide the change into rounds
      gpuyard.cluster._plan:
        stage: rounds
      run_once: true
      register: _gpuyard_rounds

    - name: Apply each round
      ansible.builtin.include_tasks: round.yml
      loop: "{{ range(_gpuyard_rounds.rounds | length) | list }}"
      loop_control:
        loop_var: _slurm_cluster_round
  always:
    - name: Give back the lock, and nodes that were drained in vain
      gpuyard.cluster._control:
        action: unlock
        drained: "{{ _gpuyard_rounds.drained | default([]) }}"
        unfit: "{{ _gpuyard_rounds.unfit | default({}) }}"
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
