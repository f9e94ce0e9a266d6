---
# Takes _slurm_common_part, its packages by family in _slurm_common_packages, and _slurm_common_tools.
- name: Install what is missing
  vars:
    _slurm_common_wanted: >-
      {{ _gpuyard_host.packages.get(_slurm_common_part, _slurm_common_packages[_gpuyard_host.family])
         + _slurm_common_tools | default([]) }}
    _slurm_common_query:
      debian: [dpkg-query, --show, "--showformat=${db:Status-Status}\n"]
      el: [rpm, --query, "--queryformat=installed\n"]
    _slurm_common_missing: "{{ _slurm_common_found.rc != 0 or _slurm_common_found.stdout_lines | reject('eq', 'installed') | length > 0 }}"
  block:
    # A node started from an image must not need a package server.
    - name: Look for the packages of {{ _slurm_common_part }}
      ansible.builtin.command:
        argv: "{{ _slurm_common_query[_gpuyard_host.family] + _slurm_common_wanted }}"
        expand_argument_vars: false
      register: _slurm_common_found
      changed_when: ansible_check_mode and _slurm_common_missing
      failed_when: false
      check_mode: false

    - name: Install with apt the packages of {{ _slurm_common_part }}
      ansible.builtin.apt:
        name: "{{ _slurm_common_wanted }}"
        install_recommends: false
        update_cache: "{{ not _slurm_common_lists_are_fresh | default(false) }}"
        # A daemon that starts with no slurm.conf holds the installation up for minutes.
        policy_rc_d: 101
      when: _slurm_common_missing and not ansible_check_mode and _gpuyard_host.family == 'debian'

    - name: Install with dnf the packages of {{ _slurm_common_part }}
      ansible.builtin.dnf:
        name: "{{ _slurm_common_wanted }}"
      when: _slurm_common_missing and not ansible_check_mode and _gpuyard_host.family == 'el'

    - name: Note that the package lists are fresh
      ansible.builtin.set_fact:
        _slurm_common_lists_are_fresh: true
      when: _slurm_common_missing
