---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: >-
    {{ ['/usr/local/libexec', '/etc/gpuyard']
       + (['/etc/gpuyard/prometheus'] if _gpuyard_host.features.metrics.targets else []) }}

- name: Install the exporter's program
  gpuyard.cluster._node_program:
    entry: cluster.metrics.main
    dest: /usr/local/libexec/gpuyard-metrics
  register: _metrics_program

- name: Configure it
  ansible.builtin.copy:
    content: "{{ _gpuyard_host.features.metrics.config | to_nice_json }}\n"
    dest: /etc/gpuyard/metrics.json
    mode: "0644"
  register: _metrics_config

- name: Write the targets and the alert rules for Prometheus
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: /etc/gpuyard/prometheus/{{ item }}
    mode: "0644"
  loop: [scrape.yml, rules.yml]
  when: _gpuyard_host.features.metrics.targets | length > 0

# A login node only asks the others, for `gpuyard monitor`.
- name: Run the exporter
  when: _gpuyard_host.features.metrics.config.parts | length > 0
  block:
    - name: Give the exporter an account without rights
      ansible.builtin.user:
        name: gpuyard-metrics
        system: true
        home: /nonexistent
        create_home: false
        shell: /usr/sbin/nologin

    - name: Install its service
      ansible.builtin.copy:
        src: gpuyard-metrics.service
        dest: /etc/systemd/system/gpuyard-metrics.service
        mode: "0644"
      register: _metrics_unit

    - name: Start it
      ansible.builtin.systemd_service:
        name: gpuyard-metrics
        daemon_reload: "{{ _metrics_unit is changed }}"
        enabled: true
        state: "{{ 'restarted' if [_metrics_program, _metrics_config, _metrics_unit] | select('changed') | list else 'started' }}"
      when: not (ansible_check_mode and _metrics_unit is changed)
