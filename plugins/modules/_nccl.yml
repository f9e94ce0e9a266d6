---
DOCUMENTATION:
  module: _nccl
  short_description: Take one step of the role nccl
  extends_documentation_fragment: gpuyard.cluster.private
  options:
    step:
      description: The step to take.
      type: str
      required: true
      choices: [build, test, drain]
    reasons:
      description: For V(drain), each node's reason.
      type: dict

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.nccl
