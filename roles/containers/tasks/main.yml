---
- name: Look for the packages of the container runtimes
  gpuyard.cluster._containers:
    action: find
  register: _containers_found
  changed_when: ansible_check_mode and _containers_found.missing | default([]) | length > 0

- name: Install the missing packages
  ansible.builtin.include_tasks: install.yml
  when: _containers_found.missing | length > 0 and not ansible_check_mode

# Before pyxis is enabled, so that no start of slurmd can come between the two.
- name: Have slurmd test pyxis before each start, since Slurm may be upgraded without it
  when: "'pyxis' in _gpuyard_host.runtimes and 'compute' in _gpuyard_host.groups"
  block:
    - name: Install the test of pyxis
      gpuyard.cluster._node_program:
        entry: cluster.containers.pyxis
        dest: /usr/local/libexec/gpuyard-pyxis

    - name: Hook it into systemd
      ansible.builtin.copy:
        src: slurmd.conf
        dest: /etc/systemd/system/slurmd.service.d/gpuyard-pyxis.conf
        mode: "0644"
      register: _containers_hook

    # Not a handler, which a host would miss when its pyxis is refused.
    - name: Have systemd read the hook  # noqa: no-handler
      ansible.builtin.systemd_service:
        daemon_reload: true
      when: _containers_hook is changed and not _gpuyard_host.baking

- name: Keep enroot's cache from filling its disk
  when: "'enroot' in _gpuyard_host.runtimes"
  block:
    - name: Make the folder for programs
      ansible.builtin.file:
        path: /usr/local/libexec
        state: directory
        mode: "0755"

    - name: Install the program that trims the cache
      gpuyard.cluster._node_program:
        entry: cluster.containers.enroot_cache
        dest: /usr/local/libexec/gpuyard-enroot-cache

    - name: Install its service and timer
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: /etc/systemd/system/{{ item }}
        mode: "0644"
      loop: [gpuyard-enroot-cache.service, gpuyard-enroot-cache.timer]
      register: _containers_units

    - name: Start the timer
      ansible.builtin.systemd_service:
        name: gpuyard-enroot-cache.timer
        daemon_reload: "{{ _containers_units is changed and not _gpuyard_host.baking }}"
        enabled: true
        state: "{{ omit if _gpuyard_host.baking else 'started' }}"
      when: not (ansible_check_mode and _containers_units is changed)

# slurmd is not restarted: srun and each job step read plugstack.conf for themselves.
- name: Configure the runtimes, and enable pyxis if this Slurm loads it
  gpuyard.cluster._containers:
    action: configure
  register: _containers_configured
