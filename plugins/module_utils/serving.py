"""The frame of the collection's private modules: arguments in, one call, result out."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .errors import GpuyardError

# sudo's own PATH may lack these, and Slurm's daemons are in them.
_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def serve(options: dict[str, Any], work: Callable[[dict[str, Any], bool], dict[str, Any]]) -> None:
    """`work` gets the arguments, and whether this is check mode."""
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), *_FOLDERS]))
    try:
        result = work(module.params, module.check_mode)
    except (GpuyardError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(**{"changed": False, **result})
