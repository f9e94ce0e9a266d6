---
- name: Make the folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: [/var/lib/slurm/slurmd, /usr/local/libexec, /etc/gpuyard/health.d, /etc/systemd/system/slurmd.service.d]

- name: Install the program of the boot and health checks
  gpuyard.cluster._node_program:
    entry: cluster.node.main
    dest: /usr/local/libexec/gpuyard-node
  register: _slurm_compute_program

- name: Install the load test
  gpuyard.cluster._node_program:
    entry: cluster.load_test.main
    dest: /usr/local/libexec/gpuyard-load

- name: Hook them into Slurm and systemd
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "{{ item.mode }}"
  loop:
    - {src: gpuyard-health, dest: /usr/local/libexec/gpuyard-health, mode: "0755"}
    - {src: gpuyard-boot.service, dest: /etc/systemd/system/gpuyard-boot.service, mode: "0644"}
    - {src: gpuyard-watch.service, dest: /etc/systemd/system/gpuyard-watch.service, mode: "0644"}
    - {src: slurmd.conf, dest: /etc/systemd/system/slurmd.service.d/gpuyard.conf, mode: "0644"}
  loop_control:
    label: "{{ item.dest }}"
  register: _slurm_compute_units

- name: Watch the kernel's log for fatal Xids
  ansible.builtin.systemd_service:
    name: gpuyard-watch
    daemon_reload: "{{ _slurm_compute_units is changed }}"
    enabled: true
    state: "{{ 'restarted' if _slurm_compute_program is changed or _slurm_compute_units is changed else 'started' }}"
  when: not _gpuyard_host.baking and not (ansible_check_mode and _slurm_compute_units is changed)

# The boot check does this too, but a node that serves already may not boot for months.
- name: Turn on persistence mode
  ansible.builtin.command: timeout 120 nvidia-smi -pm 1
  register: _slurm_compute_persistence
  changed_when: "'Enabled' in _slurm_compute_persistence.stdout and 'already' not in _slurm_compute_persistence.stdout"
  # The health check warns while it is off.
  failed_when: false
  when: "'nvidia' in _gpuyard_host.vendors and not _gpuyard_host.baking"

- name: Let jobs open AMD GPUs
  ansible.builtin.import_tasks: amd.yml

- name: Rotate slurmd's log
  ansible.builtin.import_role:
    name: gpuyard.cluster.slurm_common
    tasks_from: logrotate.yml
  vars:
    _slurm_common_daemon: slurmd
