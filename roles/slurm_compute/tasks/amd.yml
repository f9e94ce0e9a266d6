---
- name: Let every user open AMD GPUs, so that Slurm alone decides who may
  ansible.builtin.copy:
    src: amdgpu.rules
    dest: /etc/udev/rules.d/70-gpuyard-amdgpu.rules
    mode: "0644"
  when: "'amd' in _gpuyard_host.vendors"
  notify: Apply the udev rule
