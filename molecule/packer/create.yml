---
- name: Bake the image
  hosts: localhost
  gather_facts: false
  vars:
    ansible_python_interpreter: python3
  tasks:
    - name: Build the Packer template on a bare lab node's image
      ansible.builtin.command:
        argv: ["{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}/scripts/bake-image", debian13, test]
      changed_when: true

- name: Start the lab from it
  ansible.builtin.import_playbook: ../shared/create.yml
