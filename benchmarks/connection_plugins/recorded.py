"""A connection that reaches no host: it answers each module call from a file."""

import os
import re
import time
from pathlib import Path

from ansible.errors import AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: recorded
short_description: Answer module calls from recorded results
description: Reads HOST.MODULE from the folder in GPUYARD_RECORDED, with the present time in place of @NOW@.
author: The gpuyard project
"""


class Connection(ConnectionBase):
    transport = "recorded"
    has_pipelining = True

    def is_pipelining_enabled(self, wrap_async: bool = False) -> bool:
        return True

    def exec_command(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> tuple[int, bytes, bytes]:
        module = re.search(rb"gpuyard\.cluster\.plugins\.modules\.(\w+)", in_data or b"")
        if not module:
            raise AnsibleError(f"Nothing is recorded for the command {cmd}")
        answer = Path(os.environ["GPUYARD_RECORDED"], f"{self._play_context.remote_addr}.{module[1].decode()}")
        return 0, answer.read_bytes().replace(b"@NOW@", b"%f" % time.time()), b""

    def put_file(self, in_path: str, out_path: str) -> None:
        raise AnsibleError(f"An unchanged cluster gets no file, but {out_path} was sent")

    def fetch_file(self, in_path: str, out_path: str) -> None:
        raise AnsibleError(f"Nothing is recorded for the file {in_path}")

    def _connect(self) -> "Connection":
        return self

    def close(self) -> None:
        pass
