---
- name: Take the cluster's lock
  gpuyard.cluster._control:
    action: lock
    generation: "{{ _gpuyard_plan.generation }}"
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true

- name: Change the cluster
  block:
    # Before their accounts close, so that a run which is cut short does not forget them.
    - name: Hold the pending jobs of users who are removed
      gpuyard.cluster._leavers:
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
      register: _gpuyard_leavers

    - name: Set up the hosts that need it
      ansible.builtin.include_tasks: prepare.yml
      when: inventory_hostname in _gpuyard_plan.prepare

    - name: Read the queue, starting slurmctld if it has stopped
      gpuyard.cluster._control:
        action: revive
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
      register: _gpuyard_control

    - name: Hold what they have submitted meanwhile, and list their running jobs
      gpuyard.cluster._leavers:
        users: "{{ _gpuyard_leavers.users }}"
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
      when: _gpuyard_leavers.users | length > 0

    # After the users exist, and before slurm.conf makes Slurm hold the jobs of those who have no account.
    - name: Bring accounts, users and QOS up to date
      gpuyard.cluster._control:
        action: accounts
        declared: "{{ _gpuyard_plan.accounts }}"
        last: false
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
      when: _gpuyard_plan.accounts is defined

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

    - name: Set what had to wait until slurmctld had met the database
      gpuyard.cluster._control:
        action: accounts
        declared: "{{ _gpuyard_plan.accounts }}"
        last: true
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
      when: _gpuyard_plan.accounts is defined

    # Last, since it needs PrologFlags=Contain. The lock keeps the proof away, so a new node is still without users.
    - name: Guard SSH
      ansible.builtin.import_tasks: guard.yml
      vars:
        _slurm_cluster_locked: true
      when: "'ssh_guard' in _gpuyard_host.features"
  always:
    - name: Give back the lock, and nodes that were drained in vain
      gpuyard.cluster._control:
        action: unlock
        drained: "{{ _gpuyard_rounds.drained | default([]) }}"
        unfit: "{{ _gpuyard_rounds.unfit | default({}) }}"
      delegate_to: "{{ _slurm_cluster_controller }}"
      run_once: true
