---
- name: Install the driver where none is in use, and hold its packages
  gpuyard.cluster._gpu_driver:
    action: set_up
    desired: "{{ _gpuyard_host.features.gpu_driver }}"
  register: _gpu_driver_set_up

- name: Take the GPUs from the kernel's own driver, on a node that is not yet in service
  when: _gpu_driver_set_up.reboot
  block:
    - name: Leave the reboot to the admin where the host has other duties
      ansible.builtin.fail:
        msg: >-
          The driver is installed, but the kernel's own holds the GPUs. This host is more than a compute node,
          so it is not rebooted unasked. Reboot it, and run site.yml again.
      when: _gpuyard_host.groups != ['compute']

    - name: Reboot the new node
      ansible.builtin.reboot:
        reboot_timeout: 1800

    - name: Verify the driver
      ansible.builtin.import_tasks: verify.yml
