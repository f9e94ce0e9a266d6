---
# Takes _slurm_common_daemon. Debian's rule of the same name is replaced: it has the daemon reread its
# configuration, which a slurmd that lacks a device file does not survive.
# A rule under another name stays, since logrotate fails on a log that two rules name.
- name: Look for another rule that rotates the log of {{ _slurm_common_daemon }}
  ansible.builtin.command:
    argv:
      - grep
      - -rqE
      - --exclude={{ _slurm_common_daemon }}
      - --exclude=*.dpkg-*
      - /var/log/slurm/({{ _slurm_common_daemon }}\.log|\*)
      - /etc/logrotate.d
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
