---
- name: Inspect the host, but not its hardware
  gpuyard.cluster._inspect:
  register: _gpuyard_host

- name: Refuse to make an image of a host that is in service
  ansible.builtin.fail:
    msg: >-
      packer_build is set, but this host has a slurm.conf or runs munge, Slurm or MariaDB,
      and baking would take its key away. Bake from a fresh system.
  when: _gpuyard_host.in_service

- name: Run the roles
  ansible.builtin.import_tasks: roles.yml

- name: Find the units that the packages enabled
  ansible.builtin.find:
    paths: /etc/systemd/system/multi-user.target.wants
    patterns: [munge.service, "slurm*.service", sackd.service, mariadb.service]
    file_type: any
  register: _slurm_cluster_enabled

# There may be no systemd to ask. site.yml enables each unit where it belongs.
- name: Keep them from starting at the first boot
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ _slurm_cluster_enabled.files | map(attribute='path') }}"
