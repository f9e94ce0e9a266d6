---
DOCUMENTATION:
  module: _controller_restore
  short_description: Take one step of a controller's restore
  extends_documentation_fragment: gpuyard.cluster.private
  options:
    step:
      description: The step to take.
      type: str
      required: true
      choices: [check, look, decide, stop, key, database, controller]

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.restore
