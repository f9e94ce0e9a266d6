---
DOCUMENTATION:
  module: _burn_in
  short_description: Run a burn-in, by the variables of the role burn_in
  extends_documentation_fragment: gpuyard.cluster.private

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.burn_in
