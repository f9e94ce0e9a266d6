---
- name: Remove the tmpfiles rule that emptied scratch at boot on any file system
  ansible.builtin.file:
    path: /etc/tmpfiles.d/gpuyard-scratch.conf
    state: absent

- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    mode: "0755"
  loop: >-
    {{ ['/usr/local/libexec'] + _gpuyard_host.features.job_hooks.folders.values() | list
       + [_gpuyard_host.features.job_hooks.scratch] | select | list }}

- name: Set up scratch
  when: _gpuyard_host.features.job_hooks.scratch | length > 0
  block:
    - name: Install the program that makes and removes scratch
      gpuyard.cluster._node_program:
        entry: cluster.node.scratch
        dest: /usr/local/libexec/gpuyard-scratch

    - name: Install the service that empties scratch at boot
      ansible.builtin.template:
        src: gpuyard-scratch.service.j2
        dest: /etc/systemd/system/gpuyard-scratch.service
        mode: "0644"
      register: _job_hooks_unit

    - name: Enable it
      ansible.builtin.systemd_service:
        name: gpuyard-scratch
        enabled: true
      when: not (ansible_check_mode and _job_hooks_unit is changed)

- name: Install the prolog and the epilog
  ansible.builtin.template:
    src: hook.sh.j2
    dest: "{{ item.value }}"
    mode: "0755"
  loop: "{{ _gpuyard_host.features.job_hooks.programs | dict2items }}"
  loop_control:
    label: "{{ item.key }}"

- name: Stop emptying scratch that was turned off
  ansible.builtin.import_tasks: "off.yml"
  when: _gpuyard_host.features.job_hooks.scratch | length == 0
