---
# Before the packages, which on EL make no user at all.
- name: Give Slurm's user the same ids as on the other hosts
  when: not _gpuyard_host.has_slurm_user
  vars:
    _slurm_common_ids: "{{ _gpuyard_plan.slurm_ids | default([64030, 64030]) }}"
  block:
    - name: Make the group slurm
      ansible.builtin.group:
        name: slurm
        gid: "{{ _slurm_common_ids[1] }}"
        system: true

    - name: Make the user slurm
      ansible.builtin.user:
        name: slurm
        uid: "{{ _slurm_common_ids[0] }}"
        group: slurm
        system: true
        home: /nonexistent
        create_home: false
        shell: /usr/sbin/nologin

# Slurm reserves the name "nobody" from 25.11 on.
- name: Give the proof a user of its own, with the same ids as on the other hosts
  when: not _gpuyard_host.has_proof_user
  vars:
    _slurm_common_ids: "{{ _gpuyard_plan.proof_ids | default([64039, 64039]) }}"
  block:
    - name: Make the group gpuyard-proof
      ansible.builtin.group:
        name: gpuyard-proof
        gid: "{{ _slurm_common_ids[1] }}"
        system: true

    - name: Make the user gpuyard-proof
      ansible.builtin.user:
        name: gpuyard-proof
        uid: "{{ _slurm_common_ids[0] }}"
        group: gpuyard-proof
        system: true
        home: /var/lib/gpuyard-proof
        create_home: false
        shell: /usr/sbin/nologin

- name: Make its home, where a container runtime keeps the load test's image
  ansible.builtin.file:
    path: /var/lib/gpuyard-proof
    state: directory
    owner: "{{ omit if ansible_check_mode else 'gpuyard-proof' }}"
    mode: "0700"

- name: Make the folder for the configuration
  ansible.builtin.file:
    path: /etc/slurm
    state: directory
    mode: "0755"

- name: Make the folder for the logs
  ansible.builtin.file:
    path: /var/log/slurm
    state: directory
    owner: "{{ omit if ansible_check_mode else 'slurm' }}"
    mode: "0755"

- name: Install the packages that this host lacks
  gpuyard.cluster._packages:
  register: _slurm_common_packages
