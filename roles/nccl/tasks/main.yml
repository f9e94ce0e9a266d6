---
- name: Run the test as an ordinary user
  become: "{{ gpuyard_nccl_user | default(none) is truthy }}"
  become_user: "{{ gpuyard_nccl_user | default('root', true) }}"
  block:
    - name: Have nccl-tests built for the image
      gpuyard.cluster._nccl:
        step: build
      when: gpuyard_nccl_source | default(none) is not none

    - name: Run the collective and judge it
      gpuyard.cluster._nccl:
        step: test
      register: gpuyard_nccl_result

- name: Drain the bad node
  gpuyard.cluster._nccl:
    step: drain
    reasons: "{{ gpuyard_nccl_result.to_drain }}"
  become: true
  become_user: root
  when: gpuyard_nccl_result.to_drain | length > 0

- name: Require a good verdict
  ansible.builtin.fail:
    msg: "{{ gpuyard_nccl_result.summary }}"
  when: not ansible_check_mode and not gpuyard_nccl_result.report.passed
