---
DOCUMENTATION:
  module: _ssh_guard_trial
  short_description: Guard a node's SSH, and keep the guard only if a user's and the admin's logins work
  extends_documentation_fragment: gpuyard.cluster.private

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.site
