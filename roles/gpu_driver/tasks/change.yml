---
# Only for a drained, idle node that is rebooted next.
- name: Put in the wanted driver
  gpuyard.cluster._gpu_driver:
    action: change
    desired: "{{ _gpuyard_host.features.gpu_driver }}"
  when: "'gpu_driver' in _gpuyard_host.features"
