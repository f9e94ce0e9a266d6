---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: [/usr/local/libexec, /etc/gpuyard]

- name: Install the program that tells
  gpuyard.cluster._node_program:
    entry: cluster.alerts.main
    dest: /usr/local/libexec/gpuyard-alerts

- name: Give it the URLs
  ansible.builtin.template:
    src: alerts.json.j2
    dest: /etc/gpuyard/alerts.json
    owner: root
    mode: "0600"
  no_log: true
  diff: false

- name: Install its service and timer
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /etc/systemd/system/{{ item }}
    mode: "0644"
  loop: [gpuyard-alerts.service, gpuyard-alerts.timer]
  register: _alerts_units

- name: Start the timer
  ansible.builtin.systemd_service:
    name: gpuyard-alerts.timer
    daemon_reload: "{{ _alerts_units is changed }}"
    enabled: true
    state: started
  when: not (ansible_check_mode and _alerts_units is changed)
