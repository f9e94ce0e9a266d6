---
- name: See that the shared home would hide nothing
  gpuyard.cluster._basics:
    step: home_look
    path: "{{ _gpuyard_host.features.shared_home.path }}"
    source: "{{ _gpuyard_host.features.shared_home.source }}"
    serves: "{{ _gpuyard_host.features.shared_home.serves }}"
  when: not _gpuyard_host.baking
  register: _shared_home_found

- name: Share the home
  when: not _shared_home_found.kept_by | default('')
  vars:
    _shared_home_given: "{{ _gpuyard_host.features.shared_home }}"
  block:
    - name: Export the home to the cluster's hosts
      gpuyard.cluster._basics:
        step: home_serve
        export: "{{ _shared_home_given.source }}"
        clients: "{{ _shared_home_given.clients }}"
      when: not _gpuyard_host.baking and _shared_home_given.serves

    - name: Mount the home, now and before slurmd at each boot
      gpuyard.cluster._basics:
        step: home_mount
        path: "{{ _shared_home_given.path }}"
        source: "{{ _shared_home_given.source }}"
      when: not _gpuyard_host.baking and _shared_home_given.source != _shared_home_given.path
