---
- name: See whether root may lift the limit on locked memory
  ansible.builtin.command: prlimit --memlock=unlimited true
  register: _job_limits_lifted
  changed_when: false
  failed_when: false
  check_mode: false

- name: Say that it may not
  ansible.builtin.debug:
    msg: Locked memory stays limited on this host, since root may not lift the limit. A container needs CAP_SYS_RESOURCE.
  when: _job_limits_lifted.rc != 0

- name: Make the folders
  ansible.builtin.file:
    path: "{{ item | dirname }}"
    state: directory
    mode: "0755"
  loop: "{{ _gpuyard_host.features.job_limits.files | list }}"

- name: Lift the limit, and keep shared memory at logout
  ansible.builtin.copy:
    content: |
      # Managed by gpuyard.
      {{ item.value }}
    dest: "{{ item.key }}"
    mode: "0644"
  loop: "{{ _gpuyard_host.features.job_limits.files | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
  # pam_limits may refuse every login over a limit that it cannot set.
  when: _job_limits_lifted.rc == 0 or 'limits.d' not in item.key
  register: _job_limits_written

# Also when nothing was written, since an earlier run may have stopped here.
- name: Put that to use, with no restart
  ansible.builtin.shell: |
    set -e
    systemctl daemon-reload
    logind=$(systemctl show --property=MainPID --value systemd-logind)
    [ "$logind" = 0 ] || kill -HUP "$logind"
    slurmd=$(systemctl show --property=MainPID --value slurmd)
    [ "$slurmd" = 0 ] || [ {{ _job_limits_lifted.rc }} != 0 ] || prlimit --pid "$slurmd" --memlock=unlimited
  changed_when: _job_limits_written is changed
