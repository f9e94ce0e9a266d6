---
- name: Install slurmd and the hardware tools
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: packages.yml
  vars:
    _slurm_common_part: compute
    _slurm_common_packages: {debian: [slurmd, slurm-client], el: [slurm, slurm-slurmd]}
    _slurm_common_tools: >-
      {{ ['pciutils', 'lshw', 'logrotate'] + _gpuyard_host.plugins | map('regex_replace', '(.+)', 'slurm-wlm-\1-plugin') }}

- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: [/var/lib/slurm/slurmd, /usr/local/libexec, /etc/systemd/system/slurmd.service.d]

- name: Install the program of the boot and health checks
  gpuyard.cluster._node_program:
    dest: /usr/local/libexec/gpuyard-node

- name: Hook them into Slurm and systemd
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "{{ item.mode }}"
  loop:
    - {src: gpuyard-health, dest: /usr/local/libexec/gpuyard-health, mode: "0755"}
    - {src: gpuyard-boot.service, dest: /etc/systemd/system/gpuyard-boot.service, mode: "0644"}
    - {src: slurmd.conf, dest: /etc/systemd/system/slurmd.service.d/gpuyard.conf, mode: "0644"}
  loop_control:
    label: "{{ item.dest }}"
  notify: Reload systemd

- name: Let every user open AMD GPUs, so that Slurm alone decides who may
  ansible.builtin.copy:
    src: amdgpu.rules
    dest: /etc/udev/rules.d/70-gpuyard-amdgpu.rules
    mode: "0644"
  when: "'amd' in _gpuyard_host.vendors"
  notify: Apply the udev rule

- name: Rotate slurmd's log
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: logrotate.yml
  vars:
    _slurm_common_daemon: slurmd
