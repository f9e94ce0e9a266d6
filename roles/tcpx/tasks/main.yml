---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: [/etc/gpuyard, /usr/local/libexec]

- name: Name the images
  ansible.builtin.copy:
    content: "{{ _gpuyard_host.tcpx }}"
    dest: /etc/gpuyard/tcpx.json
    mode: "0644"

- name: Install the prolog and epilog
  gpuyard.cluster._node_program:
    entry: cluster.containers.tcpx
    dest: /usr/local/libexec/gpuyard-tcpx
