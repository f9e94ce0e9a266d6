---
DOCUMENTATION:
  module: _node_program
  short_description: Install one of the hosts' programs as a zipapp
  extends_documentation_fragment: gpuyard.cluster.private
  options:
    entry:
      description: The module below module_utils that has its C(main). The default is the boot and health checks.
      type: str
    dest:
      description: Where to install it.
      type: path

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.site
