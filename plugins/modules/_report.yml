---
DOCUMENTATION:
  module: _report
  short_description: Have the controller test the examined nodes, and report the verdicts
  extends_documentation_fragment: gpuyard.cluster.private
  options:
    unfinished:
      description: What the run has left undone, which fails it.
      type: list
      elements: str

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.verify
