---
- name: See who keeps this host's time
  gpuyard.cluster._basics:
    step: clock_look
    family: "{{ _gpuyard_host.family }}"
    baking: "{{ _gpuyard_host.baking }}"
  register: _clock_found

- name: Keep the time with chrony
  when: not _clock_found.kept_by
  block:
    - name: Install chrony
      gpuyard.cluster._packages:
        only: clock

    - name: Serve the time from the controller
      gpuyard.cluster._basics: &chrony
        step: clock
        family: "{{ _gpuyard_host.family }}"
        controller: "{{ _gpuyard_host.features.clock.controller }}"
        servers: "{{ _gpuyard_host.features.clock.servers }}"
        clients: "{{ _gpuyard_host.features.clock.clients }}"
      when: not _gpuyard_host.baking and not _gpuyard_host.features.clock.controller

    - name: Follow the controller's time
      gpuyard.cluster._basics: *chrony
      when: not _gpuyard_host.baking and _gpuyard_host.features.clock.controller | length > 0
