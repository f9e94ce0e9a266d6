---
DOCUMENTATION:
  module: _pipeline
  short_description: Validate and run a pipeline, by the variables of the role pipeline
  extends_documentation_fragment: gpuyard.cluster.private

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.pipeline
