---
DOCUMENTATION:
  module: _summary
  short_description: Sum up a run
  extends_documentation_fragment: gpuyard.cluster.private

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.site
