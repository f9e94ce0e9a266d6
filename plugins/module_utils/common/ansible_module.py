"""The frame of the collection's private modules: arguments in, one call, result out."""

from __future__ import annotations

import errno
import os
import traceback
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .errors import GpuyardError

# sudo's own PATH may lack these, and Slurm's daemons are in them.
_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_FULL = (errno.ENOSPC, errno.EDQUOT)


def serve(options: dict[str, Any], work: Callable[[dict[str, Any], bool], dict[str, Any]]) -> None:
    """Run a module and exit. `work` gets the arguments, and whether this is check mode."""
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), *_FOLDERS]))
    try:
        result = work(module.params, module.check_mode)
    except (GpuyardError, OSError) as error:
        problem = error_message(error)
    else:
        for warning in result.pop("warnings", ()):
            module.warn(warning)
        module.exit_json(**{"changed": False, **result})
    # Outside the handler, or Ansible would add the exception's own text.
    module.fail_json(msg=problem)


def error_message(error: GpuyardError | OSError) -> str:
    """Return the error's message. That of a full disk names the file that was being written."""
    if not isinstance(error, OSError) or error.errno not in _FULL:
        return str(error)
    # The kernel names no file when a write fails. The writer has it as `path`, or as `self` if it is pathlib.
    frames = [frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__)]
    paths = [each[name] for each in frames for name in ("self", "path") if isinstance(each.get(name), PurePath)]
    path = error.filename or (paths[-1] if paths else "a file")
    return f"Could not write {path}: {error.strerror}. Make room there, and run again."
