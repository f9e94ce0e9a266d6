# ruff: noqa: E402
"""The stdout callback `gpuyard.cluster.progress`."""

DOCUMENTATION = r"""
name: progress
type: stdout
short_description: Show a run by its phases, and not by task and host
description:
  - Shows each phase of a run, the plan, each distinct diff, errors against their own hosts, and the summary.
  - Equal messages of many hosts share one line.
  - With C(-v) the output is that of Ansible's default callback.
author: The gpuyard project
requirements:
  - C(stdout_callback = gpuyard.cluster.progress) in the section C([defaults]) of C(ansible.cfg)
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
options:
  heartbeat:
    description:
      - Seconds after which a phase that is still going says so. The wait then doubles, up to ten times this.
      - 0 turns that off.
    type: float
    default: 30
    env:
      - name: GPUYARD_HEARTBEAT
    ini:
      - section: callback_gpuyard_progress
        key: heartbeat
"""

from typing import Any

from ansible.plugins.callback.default import CallbackModule as Default
from ansible.utils.display import Display

from ..plugin_utils.cluster.playbook.progress import Progress

# Ansible has read its command line by the time it loads a callback.
_Base: Any = Default if Display().verbosity else Progress


class CallbackModule(_Base):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gpuyard.cluster.progress"
