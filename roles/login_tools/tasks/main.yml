---
- name: Install the command
  gpuyard.cluster._login_tools:
    release: "{{ _gpuyard_host.features.login_tools.release }}"
    from_index: "{{ _gpuyard_host.features.login_tools.lacking | list if _gpuyard_host.family == 'el' else [] }}"
