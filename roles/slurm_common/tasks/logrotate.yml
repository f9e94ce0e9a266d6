---
# Takes _slurm_common_daemon. logrotate fails on a log that two rules name, so a package's own rule stays.
- name: Look for a rule that rotates the log of {{ _slurm_common_daemon }}
  ansible.builtin.command:
    argv: [grep, -rqE, '/var/log/slurm/({{ _slurm_common_daemon }}\.log|\*)', /etc/logrotate.d]
  register: _slurm_common_rule
  changed_when: false
  failed_when: false
  check_mode: false

- name: Rotate the log of {{ _slurm_common_daemon }}
  ansible.builtin.template:
    src: logrotate.j2
    dest: /etc/logrotate.d/{{ _slurm_common_daemon }}
    mode: "0644"
  when: _slurm_common_rule.rc == 1
