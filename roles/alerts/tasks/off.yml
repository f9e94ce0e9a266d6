---
- name: Look for the timer
  ansible.builtin.stat:
    path: /etc/systemd/system/gpuyard-alerts.timer
  register: _alerts_timer

- name: Stop telling
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: false
    state: stopped
  loop: [gpuyard-alerts.timer, gpuyard-alerts.service]
  when: _alerts_timer.stat.exists

- name: Remove the URLs, the program and its record of notifications
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /etc/gpuyard/alerts.json
    - /etc/systemd/system/gpuyard-alerts.timer
    - /etc/systemd/system/gpuyard-alerts.service
    - /usr/local/libexec/gpuyard-alerts
    - /var/lib/gpuyard/alerts.json
