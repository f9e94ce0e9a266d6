---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    mode: "0755"
  loop: >-
    {{ ['/usr/local/libexec'] + _gpuyard_host.site.job_hooks.folders.values() | list
       + [_gpuyard_host.site.job_hooks.scratch] | select | list }}

- name: Refuse scratch that other nodes see, since a boot would empty it under their jobs
  ansible.builtin.command:
    argv: [stat, --file-system, --format=%T, "{{ _gpuyard_host.site.job_hooks.scratch }}"]
  register: _job_hooks_file_system
  changed_when: false
  failed_when: _job_hooks_file_system.stdout is match('nfs|lustre|gpfs|ceph|cifs|smb|fhgfs|panfs|wekafs|fuse')
  when: _gpuyard_host.site.job_hooks.scratch | length > 0

- name: Install the prolog and the epilog
  ansible.builtin.template:
    src: hook.sh.j2
    dest: "{{ item.value }}"
    mode: "0755"
  loop: "{{ _gpuyard_host.site.job_hooks.programs | dict2items }}"
  loop_control:
    label: "{{ item.key }}"

# A node that crashes runs no epilog.
- name: Have scratch made and emptied at boot
  ansible.builtin.copy:
    content: |
      d {{ _gpuyard_host.site.job_hooks.scratch }} 0755 root root
      R! {{ _gpuyard_host.site.job_hooks.scratch }}/[0-9]*
    dest: /etc/tmpfiles.d/gpuyard-scratch.conf
    mode: "0644"
  when: _gpuyard_host.site.job_hooks.scratch | length > 0

- name: Stop emptying scratch that was turned off
  ansible.builtin.import_tasks: "off.yml"
  when: _gpuyard_host.site.job_hooks.scratch | length == 0
