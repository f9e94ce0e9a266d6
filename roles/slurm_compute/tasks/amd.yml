---
- name: Set who may open AMD GPUs
  when: "'amd' in _gpuyard_host.vendors"
  vars:
    _slurm_compute_has_prolog: "{{ 'job_hooks' in _gpuyard_host.features }}"
  block:
    - name: Remove the udev rule that does not apply
      ansible.builtin.file:
        path: /etc/udev/rules.d/{{ '70' if _slurm_compute_has_prolog | bool else '99' }}-gpuyard-amdgpu.rules
        state: absent

    # Not applied now, which would shut out running jobs. The next prolog closes the files, and lets those jobs in.
    - name: Close AMD GPUs to users who have no job on the node
      ansible.builtin.copy:
        src: 99-gpuyard-amdgpu.rules
        dest: /etc/udev/rules.d/
        mode: "0644"
      when: _slurm_compute_has_prolog | bool

    - name: Let every user open AMD GPUs, since no prolog can let a job in
      ansible.builtin.copy:
        src: 70-gpuyard-amdgpu.rules
        dest: /etc/udev/rules.d/
        mode: "0644"
      when: not _slurm_compute_has_prolog | bool
      notify: Apply the udev rule
