---
# The programs stay, since slurm.conf names them until this run has changed it.
- name: Stop emptying scratch at boot
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /etc/systemd/system/multi-user.target.wants/gpuyard-scratch.service
    - /etc/systemd/system/gpuyard-scratch.service
    - /etc/tmpfiles.d/gpuyard-scratch.conf
