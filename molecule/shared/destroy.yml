---
- name: Remove the lab
  hosts: localhost
  gather_facts: false
  vars:
    ansible_python_interpreter: python3
  tasks:
    - name: Remove the scenario's nodes
      ansible.builtin.command:
        argv: [gpuyard, lab, down, "--name={{ lookup('env', 'GPUYARD_TEST_LAB') }}"]
      register: _removal
      changed_when: "'Removed' in _removal.stdout"
