---
- name: Provision the lab
  ansible.builtin.import_playbook: ../../site.yml
