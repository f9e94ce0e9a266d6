---
- name: Leave no key in an image
  ansible.builtin.file:
    path: /etc/munge/munge.key
    state: absent
  when: _gpuyard_host.baking

- name: Put the key to use
  when: not _gpuyard_host.baking and not (ansible_check_mode and 'munge' in _slurm_common_packages.installed)
  block:
    - name: Hand the key to the user munge
      gpuyard.cluster._munge_key:
        key: "{{ _munge_fetched.key | default(slurm_munge_key) }}"
      no_log: true

    - name: Run munged
      ansible.builtin.systemd_service:
        name: munge
        state: started
        enabled: true
