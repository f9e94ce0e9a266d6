"""Run module_utils/programs/datasets on the target. The request goes on standard input, since it has secrets."""

import json
from collections.abc import Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.log import relay
from gpuyard.target import program
from gpuyard.target.transports import Transport


def ask(transport: Transport, request: Mapping[str, Any]) -> dict[str, Any]:
    reply = program.run(transport, "programs.datasets.main", request)
    if reply.code == program.NO_PYTHON:
        raise GpuyardError("The target needs python3, 3.9 or newer, to fetch a model's data or code. Install it there.")
    if reply.code != 0:
        raise GpuyardError(f"Fetching was cut short on the target ({reply.complaint}). Run again to resume it.")
    answer: dict[str, Any] = json.loads(reply.text)
    for line in answer["said"]:
        relay(line)
    if "error" in answer:
        raise GpuyardError(answer["error"])
    return answer
