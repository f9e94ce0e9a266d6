---
- name: See that the wanted driver and Fabric Manager run
  gpuyard.cluster._gpu_driver:
    action: verify
    desired: "{{ _gpuyard_host.features.gpu_driver }}"
  when: "'gpu_driver' in _gpuyard_host.features"
