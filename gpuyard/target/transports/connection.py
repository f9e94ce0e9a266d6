"""The host of an Ansible task, through the task's own connection and `become`."""

import shlex

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from gpuyard.core.shell import encoded
from gpuyard.target.transports.base import CommandResult
from gpuyard.target.transports.local import READER, START, framed


class Connection:
    def __init__(self, action: ActionBase) -> None:
        self._action = action

    def execute(
        self, script: str, stdin: bytes = b"", timeout: float | None = 120, live: bool = False
    ) -> CommandResult:
        """Ansible has no limit for a single command, and shows no output before it ends."""
        # After `become`, the current folder is the login user's, which may be closed to this one.
        text = f"cd 2> /dev/null; printf '{START}'\n{script}"
        try:
            result = self._action._low_level_execute_command(
                f"sh -c {shlex.quote(READER)}",
                in_data=framed(text, stdin),
                encoding_errors="surrogateescape",
            )
        except AnsibleConnectionFailure as error:
            return CommandResult(None, errors=str(error))
        _, started, output = result["stdout"].partition(START)
        code = None if result["rc"] == 0 and not started else result["rc"]
        return CommandResult(code, encoded(output), encoded(result["stderr"]).decode(errors="replace"))
