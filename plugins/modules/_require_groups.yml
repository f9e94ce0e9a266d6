---
DOCUMENTATION:
  module: _require_groups
  short_description: Fail on an inventory that has no controller or no compute node
  extends_documentation_fragment: gpuyard.cluster.private

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.site
