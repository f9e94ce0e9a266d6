"""Documentation of the module slurm_config, whose work is done by the action plugin of the same name."""

DOCUMENTATION = r"""
module: slurm_config
short_description: Render slurm.conf, gres.conf and cgroup.conf from detected hardware
description:
  - Renders and checks the three files as C(site.yml) does, and returns their text. It writes nothing.
  - To put files on a running cluster, use the role C(slurm_cluster), which also guards the queue.
author: The gpuyard project
options:
  slurm_version:
    description: The Slurm release, such as V("24.11"). Quote it.
    type: str
    required: true
  controller:
    description: The controller's short host name.
    type: str
    required: true
  nodes:
    description: Each node's name, with the fact C(gpuyard_hardware) that M(gpuyard.cluster.gpu_facts) gave for it.
    type: dict
    required: true
  variables:
    description: Variables of the role C(slurm_cluster), such as C(slurm_partitions). A node's apply to all nodes.
    type: dict
    default: {}
attributes:
  check_mode:
    description: Runs in check mode as it does otherwise.
    support: full
  diff_mode:
    description: There is no change to show.
    support: none
"""

EXAMPLES = r"""
- name: Detect the hardware
  gpuyard.cluster.gpu_facts:

- name: Render the files for this node
  gpuyard.cluster.slurm_config:
    slurm_version: "24.11"
    controller: head
    nodes: "{{ {inventory_hostname: gpuyard_hardware} }}"
    variables:
      slurm_gres_shared: true
  register: rendered
"""

RETURN = r"""
files:
  description: The text of each file, by name.
  returned: success
  type: dict
"""
