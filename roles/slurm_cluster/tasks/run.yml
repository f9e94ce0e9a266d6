---
- name: Require a controller and compute nodes
  gpuyard.cluster._require_groups:
  run_once: true

# Before the hosts, so that the lock's generation also vouches for what is read from them.
- name: Read the controller's records and queue
  gpuyard.cluster._control:
    action: look
    proofs: true
  delegate_to: "{{ _slurm_cluster_controller }}"
  run_once: true
  ignore_unreachable: true
  register: _gpuyard_control

- name: Inspect each host
  gpuyard.cluster._inspect:
  register: _gpuyard_host

- name: Plan, and put a refusal down to the right hosts
  block:
    # A block of its own: Ansible fails the other hosts twice over a task that runs once, which skips their rescue.
    - name: Plan
      block:
        - name: Check everything and make a plan
          gpuyard.cluster._plan:
            stage: preview
          run_once: true
          register: _gpuyard_plan
  rescue:
    - name: Fail the hosts that the error is about
      gpuyard.cluster._blame:
        hosts: "{{ _gpuyard_plan.blamed | default([]) }}"
      any_errors_fatal: true

    # Reached only if none of those hosts is here, as in a play with `serial`.
    - name: Stop all the same
      gpuyard.cluster._blame:

# One task for both steps, so that a guard which is off costs nothing.
- name: Carry out the plan
  ansible.builtin.include_tasks: "{{ _slurm_cluster_step }}"
  loop: >-
    {{ ((['prepare.yml'] if inventory_hostname in _gpuyard_plan.prepare else []) if ansible_check_mode
        else (['change.yml'] if _gpuyard_plan.needed else []))
       + (['guard.yml'] if 'ssh_guard' in _gpuyard_host.features else []) }}
  loop_control:
    loop_var: _slurm_cluster_step

- name: Prove the cluster
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_verify
    tasks_from: prove.yml
