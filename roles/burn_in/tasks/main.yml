---
- name: Load every GPU, and judge the nodes
  gpuyard.cluster._burn_in:
  become: "{{ gpuyard_burn_in_user | default(none) is truthy }}"
  become_user: "{{ gpuyard_burn_in_user | default('root', true) }}"
  register: gpuyard_burn_in_result

- name: Require that every node has passed
  ansible.builtin.fail:
    msg: "{{ gpuyard_burn_in_result.summary }}"
  when: not ansible_check_mode and not gpuyard_burn_in_result.report.passed
