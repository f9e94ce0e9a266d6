---
- name: Bake an image, or run the cluster
  ansible.builtin.include_tasks: "{{ 'image.yml' if packer_build | default(false) | bool else 'cluster.yml' }}"
