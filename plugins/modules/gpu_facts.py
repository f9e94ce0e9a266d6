"""Ansible module: detect a machine's GPUs, CPUs and memory."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_facts
short_description: Detect the GPUs, CPUs and memory of a machine
description:
  - Finds NVIDIA and AMD GPUs, MIG instances and AMD compute partitions in sysfs and procfs.
  - Adds what C(nvidia-smi) says, where it is installed and answers in time.
  - A GPU that cannot be used, or has a fault, is listed under C(problems). The task does not fail for it.
  - Xids are among those faults where the kernel's log can be read, which usually takes root.
  - Lists InfiniBand and RoCE ports under C(ports), and those that lag behind their peers under C(port_problems).
author: The gpuyard project
options:
  root:
    description: The folder that holds C(sys), C(proc) and C(dev).
    type: path
    default: /
  timeout:
    description: Seconds for all calls of C(nvidia-smi) together.
    type: float
    default: 20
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

- name: Require that every GPU is usable
  ansible.builtin.assert:
    that: gpuyard_hardware.problems | length == 0
    fail_msg: "{{ gpuyard_hardware.problems | map(attribute='message') | join(' ') }}"
"""

RETURN = r"""
ansible_facts:
  description: The facts that are added to the host.
  returned: success
  type: dict
  contains:
    gpuyard_hardware:
      description: The same fields as C(gpuyard detect --format json) prints.
      type: dict
"""

from dataclasses import asdict
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.cluster.health.judge import assess
from ..module_utils.cluster.health.reading import read_node
from ..module_utils.common.errors import GpuyardError
from ..module_utils.hardware.snapshot import DEFAULT_TIMEOUT


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "root": {"type": "path", "default": "/"},
            "timeout": {"type": "float", "default": DEFAULT_TIMEOUT},
        },
        supports_check_mode=True,
    )
    try:
        hardware = assess(read_node(Path(module.params["root"]), module.params["timeout"], ports=True))
    except GpuyardError as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=False, ansible_facts={"gpuyard_hardware": asdict(hardware)})


if __name__ == "__main__":
    main()
