---
- name: Stop the slurmctld that is being replaced
  gpuyard.cluster._controller_restore:
    step: stop
  when: inventory_hostname == _gpuyard_restore.parts.get('controller')

- name: Restore the munge key
  gpuyard.cluster._controller_restore:
    step: key
  when: _gpuyard_restore.key_from_backup and inventory_hostname == _gpuyard_restore.key_source

# Before slurmdbd first starts: an empty database would tell slurmctld that no account exists.
- name: Restore the database
  when: inventory_hostname == _gpuyard_restore.parts.get('database')
  block:
    - name: Install MariaDB
      gpuyard.cluster._packages:
        only: mariadb

    - name: Load the dump
      gpuyard.cluster._controller_restore:
        step: database

# All of them, since slurmctld needs the site's users and host names when it reads its queue.
- name: Run the roles
  ansible.builtin.include_role:
    name: gpuyard.cluster.slurm_cluster
    tasks_from: roles.yml
    rolespec_validate: false
  vars:
    _gpuyard_plan:
      key_source: "{{ _gpuyard_restore.key_source }}"
      generate_key: false
      slurm_ids: "{{ _gpuyard_restore.slurm_ids }}"

- name: Restore the queue and the files, and start slurmctld
  gpuyard.cluster._controller_restore:
    step: controller
  when: inventory_hostname == _gpuyard_restore.parts.get('controller')
