---
DOCUMENTATION:
  module: _models
  short_description: Build and run models, by the variables of the role models
  extends_documentation_fragment: gpuyard.cluster.private

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.run_models
