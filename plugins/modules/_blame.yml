---
DOCUMENTATION:
  module: _blame
  short_description: Fail the hosts that an error is about
  extends_documentation_fragment: gpuyard.cluster.private
  options:
    hosts:
      description: The hosts to fail. Unset, every host fails.
      type: list
      elements: str

EXAMPLES: |
  - name: Run the playbook that takes this step
    ansible.builtin.import_playbook: gpuyard.cluster.site
