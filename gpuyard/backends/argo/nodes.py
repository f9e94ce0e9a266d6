"""What a Workflow's status says of each job. Pure."""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from gpuyard.backends import outcome
from gpuyard.core.status import State, TaskStatus

Json = Mapping[str, Any]

# How long a controller may take to notice a Workflow before we say that there may be none.
_NOTICE_S = 30
_ENDS = ("Succeeded", "Failed", "Error")
_SHUT_DOWN = re.compile(r"workflow shutdown with strategy|Stopped with strategy")
# The kubelet's message, and Argo's own. What a program wrote comes only after an exit code.
_DEADLINE = re.compile(r"Pod was active on the node longer than the specified deadline|\S+ exceeded its deadline")
_OUT_OF_MEMORY = re.compile(r"(main: )?OOMKilled\b")
_PLAIN_EXIT = re.compile(r"(main: )?Error \(exit code \d+\)")


class Progress:
    def __init__(self, workflow: Json, now: float) -> None:
        self._metadata, self._spec = workflow["metadata"], workflow.get("spec") or {}
        self._status = workflow.get("status") or {}
        self._now = now
        self._nodes, self.unreadable = _nodes(self._status)
        self._by_name = {node.get("name"): node for node in self._nodes.values()}

    @property
    def ended(self) -> bool:
        return self._status.get("phase") in _ENDS

    def attempt(self, task: str) -> Json:
        """Return the node of the task's latest pod, or nothing."""
        name = f"{self._metadata['name']}.{task}"
        node: Json = self._by_name.get(name, {})
        number = 0
        while f"{name}({number})" in self._by_name:
            node, number = self._by_name[f"{name}({number})"], number + 1
        return node if node.get("type") == "Pod" else {}

    def pod(self, task: str) -> str | None:
        if not (node := self.attempt(task)):
            return None
        if (self._metadata.get("annotations") or {}).get("workflows.argoproj.io/pod-name-format") == "v1":
            return str(node["id"])
        # A node's id ends with the same hash of its name as its pod's name does.
        return f"{self._metadata['name']}-{task}-{node['id'].rpartition('-')[2]}"

    def status(self, job: str, task: str) -> TaskStatus:
        node, attempt = self._by_name.get(f"{self._metadata['name']}.{task}"), self.attempt(task)
        state, reason = self._of_node(node, attempt) if node else self._without_node()
        code = str((attempt.get("outputs") or {}).get("exitCode", ""))
        # A job whose artifact could not be saved has failed, although its command has not.
        known = state.ended and code.isdecimal() and (state == State.SUCCEEDED or code != "0")
        return TaskStatus(job, None, state, int(code) if known else None, reason, attempt.get("hostNodeName", ""))

    def _of_node(self, node: Json, attempt: Json) -> tuple[State, str]:
        phase, message = node.get("phase") or "Pending", attempt.get("message") or node.get("message") or ""
        if phase == "Succeeded":
            # Until then Argo has not heard where the artifacts are.
            reporting = attempt.get("taskResultSynced") is False and not self.ended
            return State.RUNNING if reporting else State.SUCCEEDED, ""
        if phase in ("Omitted", "Skipped"):
            return (State.CANCELLED, "") if self._spec.get("shutdown") else (State.SKIPPED, outcome.skipped().reason)
        if phase in _ENDS:
            return _failure(message)
        if phase not in ("Pending", "Running"):
            return State.UNKNOWN, f'Argo gives it the phase "{phase}"'
        if self.ended:
            return (State.CANCELLED, "") if self._spec.get("shutdown") else (State.UNKNOWN, self._how_it_ended())
        running = attempt.get("phase") == "Running"
        return (State.RUNNING, "") if running else (State.PENDING, message)

    def _without_node(self) -> tuple[State, str]:
        phase = self._status.get("phase")
        if self.unreadable:
            # No task may fail and go on, so a Workflow succeeds only if each of them has.
            if phase == "Succeeded":
                return State.SUCCEEDED, ""
            return State.UNKNOWN, f"{self.unreadable}; the Workflow is {phase}: see `argo get {self._metadata['name']}`"
        if self._spec.get("shutdown"):
            if self.ended or not phase:
                return State.CANCELLED, ""
            return State.PENDING, "the Workflow is being stopped"
        if self.ended:
            return State.UNKNOWN if phase == "Succeeded" else State.FAILED, self._how_it_ended()
        if phase:
            return State.PENDING, self._status.get("message") or ""
        if self._now - datetime.fromisoformat(self._metadata["creationTimestamp"]).timestamp() < _NOTICE_S:
            return State.PENDING, "waiting for Argo's controller"
        return State.PENDING, (
            "no Argo controller has picked the Workflow up. Check that one runs, needs no instance id, "
            f"and watches the namespace {self._metadata.get('namespace')}"
        )

    def _how_it_ended(self) -> str:
        return f"the Workflow ended as {self._status['phase']}: {self._status.get('message') or 'no reason is given'}"


def _failure(message: str) -> tuple[State, str]:
    if cause := outcome.interruption(
        cancelled=bool(_SHUT_DOWN.match(message)),
        timed_out=bool(_DEADLINE.match(message)),
        out_of_memory=bool(_OUT_OF_MEMORY.match(message)),
    ):
        return cause.state, cause.reason
    return State.FAILED, "" if _PLAIN_EXIT.fullmatch(message) else message


def _nodes(status: Json) -> tuple[Mapping[str, Json], str]:
    """Return the nodes by id, or why they cannot be had."""
    if status.get("offloadNodeStatusVersion"):
        return {}, "Argo keeps the state of the jobs in its database"
    if packed := status.get("compressedNodes"):
        try:
            return json.loads(zlib.decompress(base64.b64decode(packed), wbits=31)), ""
        except (ValueError, zlib.error):
            return {}, "Argo has packed the state of the jobs with something other than gzip"
    return status.get("nodes") or {}, ""
