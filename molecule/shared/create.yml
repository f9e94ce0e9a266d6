---
- name: Start the lab
  hosts: localhost
  gather_facts: false
  vars:
    # By name, because Ansible cannot run an interpreter whose path has a space.
    ansible_python_interpreter: python3
  tasks:
    - name: Start the scenario's nodes and add them to Molecule's inventory
      ansible.builtin.command:
        argv:
          - gpuyard
          - lab
          - up
          - "{{ lookup('env', 'MOLECULE_SCENARIO_DIRECTORY') }}/lab.yml"
          - --name={{ lookup('env', 'GPUYARD_TEST_LAB') }}
          - --inventory={{ lookup('env', 'MOLECULE_INVENTORY_FILE') | dirname }}
      changed_when: true
