---
DOCUMENTATION:
  module: _plan
  short_description: Describe the cluster, render and check Slurm's files, and plan the change
  extends_documentation_fragment: gpuyard.cluster.private
  options:
    stage:
      description: Which part of the plan to return.
      type: str
      required: true
      choices: [preview, rounds, step, rollback]
    batch:
      description: For V(step), the nodes of this round.
      type: list
      elements: str

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.site
