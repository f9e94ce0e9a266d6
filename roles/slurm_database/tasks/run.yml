---
# One that holds other databases keeps the site's settings, and is not restarted.
- name: Tune MariaDB for slurmdbd
  ansible.builtin.template:
    src: mariadb.cnf.j2
    dest: "{{ '/etc/mysql/mariadb.conf.d' if _gpuyard_host.family == 'debian' else '/etc/my.cnf.d' }}/90-gpuyard.cnf"
    mode: "0644"
  when: not _slurm_common_packages.shares_mariadb
  register: _slurm_database_tuning

# Not a handler: slurmdbd needs it now.
- name: Run MariaDB
  ansible.builtin.systemd_service:
    name: mariadb
    state: "{{ 'restarted' if _slurm_database_tuning is changed else 'started' }}"
    enabled: true

# The socket says who is calling, so there is no password to keep. The database is made here because slurmdbd,
# with the client library of MariaDB 11.8.9, dies on a start in which it has to make it itself.
- name: Let the user slurm into its database
  ansible.builtin.command:
    cmd: mariadb --batch --skip-column-names
    stdin: |
      SELECT COUNT(*) FROM mysql.db WHERE User = 'slurm' AND Db = 'slurm_acct_db';
      CREATE DATABASE IF NOT EXISTS slurm_acct_db;
      CREATE USER IF NOT EXISTS 'slurm'@'localhost' IDENTIFIED VIA unix_socket;
      GRANT ALL ON slurm_acct_db.* TO 'slurm'@'localhost';
  register: _slurm_database_grant
  changed_when: _slurm_database_grant.stdout == '0'

- name: Configure slurmdbd
  ansible.builtin.template:
    src: slurmdbd.conf.j2
    dest: /etc/slurm/slurmdbd.conf
    owner: slurm
    group: slurm
    mode: "0600"
  register: _slurm_database_conf

- name: Make the folder for its unit's additions
  ansible.builtin.file:
    path: /etc/systemd/system/slurmdbd.service.d
    state: directory
    mode: "0755"

- name: Have it start after MariaDB, as the user slurm
  ansible.builtin.copy:
    src: slurmdbd.conf
    dest: /etc/systemd/system/slurmdbd.service.d/gpuyard.conf
    mode: "0644"
  register: _slurm_database_unit

- name: Run slurmdbd
  ansible.builtin.systemd_service:
    name: slurmdbd
    state: "{{ 'restarted' if _slurm_database_conf is changed or _slurm_database_unit is changed else 'started' }}"
    enabled: true
    daemon_reload: "{{ _slurm_database_unit is changed }}"

- name: Wait until it answers, since slurmctld needs it to start
  ansible.builtin.wait_for:
    port: 6819
    timeout: 120
    msg: slurmdbd does not answer. See /var/log/slurm/slurmdbd.log.
