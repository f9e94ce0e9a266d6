---
- name: Name the host, and list all hosts in /etc/hosts
  gpuyard.cluster._basics:
    step: names
    name: "{{ _gpuyard_host.features.host_names.name }}"
    hostname: "{{ _gpuyard_host.hostname }}"
