"""A connection that reaches no host. It answers module calls from the JSON file that $SCRIPT names."""

import json
import os
import re
import time
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: scripted
short_description: Answer module calls from a script
description: The keys are "HOST MODULE ACTION", where HOST may be * and ACTION may be left out.
author: The gpuyard project
"""


class Connection(ConnectionBase):
    transport = "scripted"
    has_pipelining = True

    def is_pipelining_enabled(self, wrap_async=False):
        return True

    def exec_command(self, cmd, in_data=None, sudoable=True):
        host, script = self._play_context.remote_addr, json.loads(Path(os.environ["SCRIPT"]).read_text())
        if host in script["unreachable"]:
            raise AnsibleConnectionFailure("No route to host")
        if not in_data:
            return 0, b"/scripted\n", b""
        payload = in_data.decode()
        module = re.search(r"module_fqn=.[\w.]*\.(\w+)", payload)[1]
        action, step = (re.search(rf'"{name}": "(\w+)"', payload) for name in ("action", "step"))
        keys = [f"{who} {module}{rest}" for rest in (f" {action and action[1]}", "") for who in (host, "*")]
        answers = next((script[key] for key in keys if key in script), {})
        if isinstance(answers, list):
            # One answer for each call, and the last one from then on.
            counter = Path(os.environ["SCRIPT"]).with_name(keys[0])
            calls = len(counter.read_text()) if counter.exists() else 0
            counter.write_text("x" * (calls + 1))
            answers = answers[min(calls, len(answers) - 1)]
        answer = {"changed": False, "rc": 0, "stdout": "", "step": step and step[1], **answers}
        return 0, json.dumps(answer).replace(script["now"], str(time.time())).encode(), b""

    def put_file(self, in_path, out_path):
        pass

    def fetch_file(self, in_path, out_path):
        raise NotImplementedError

    def _connect(self):
        return self

    def close(self):
        pass
