---
- name: Make a folder for the package files
  ansible.builtin.file:
    path: "{{ _containers_found.staging }}"
    state: directory
    mode: "0755"

- name: Download packages and check their sums
  ansible.builtin.get_url:
    url: "{{ item.location }}"
    checksum: sha256:{{ item.sha256 }}
    dest: "{{ item.dest }}"
    mode: "0644"
    timeout: 60
  loop: "{{ _containers_found.missing | selectattr('kind', 'eq', 'url') }}"
  loop_control:
    label: "{{ item.name }}"

- name: Copy the site's package files
  ansible.builtin.copy:
    src: "{{ item.location }}"
    dest: "{{ item.dest }}"
    mode: "0644"
  loop: "{{ _containers_found.missing | selectattr('kind', 'eq', 'file') }}"
  loop_control:
    label: "{{ item.name }}"

- name: Install the packages of the container runtimes
  gpuyard.cluster._containers:
    action: install
