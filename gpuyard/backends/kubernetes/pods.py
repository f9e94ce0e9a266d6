"""What a pod's status says. Pure."""

from collections.abc import Mapping
from typing import Any

from gpuyard.backends import outcome
from gpuyard.core import gpu_check
from gpuyard.core.status import State

Pod = Mapping[str, Any]

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


def container_state(pod: Pod, container: str) -> tuple[str, Mapping[str, Any]]:
    """Return "waiting", "running" or "terminated", and the details."""
    for each in _containers(pod):
        if each["name"] == container:
            for name, details in (each.get("state") or {}).items():
                return name, details or {}
    return "waiting", {}


def has_started(pod: Pod, container: str) -> bool:
    name, details = container_state(pod, container)
    return name == "running" or (name == "terminated" and bool(details.get("startedAt")))


def has_ended(pod: Pod) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_alive(pod: Pod) -> bool:
    """Whether a node has it, and has not said that it is over."""
    return bool(node_of(pod)) and not has_ended(pod)


def node_of(pod: Pod) -> str:
    return str(pod["spec"].get("nodeName") or "")


def condition(of: Mapping[str, Any], kind: str, status: str = "True") -> Mapping[str, Any] | None:
    """Find a condition of a pod, or of any other object that has conditions."""
    found = of.get("status", {}).get("conditions") or ()
    return next((each for each in found if each["type"] == kind and each["status"] == status), None)


def why_waiting(pod: Pod) -> str:
    if unplaced := condition(pod, "PodScheduled", "False"):
        # What follows is about the pods that it could not push out either.
        message = str(unplaced.get("message") or unplaced.get("reason")).partition(" preemption: ")[0]
        return message.replace(" no new claims to deallocate,", "").rstrip(". ")
    for each in _containers(pod):
        waiting = (each.get("state") or {}).get("waiting") or {}
        if waiting.get("reason") and waiting["reason"] not in _ORDINARY_WAITS:
            return ": ".join(filter(None, (waiting["reason"], waiting.get("message"))))
    return f"its pod is starting on {node_of(pod)}" if node_of(pod) else "its pod waits for the scheduler"


def how_ended(pod: Pod, container: str) -> tuple[State, int | None, str]:
    """The state, exit code and reason of a pod that has ended."""
    status, (name, details) = pod.get("status", {}), container_state(pod, container)
    code = details.get("exitCode") if name == "terminated" else None
    timed_out, out_of_memory = status.get("reason") == "DeadlineExceeded", details.get("reason") == "OOMKilled"
    if cause := outcome.interruption(code or None, timed_out=timed_out, out_of_memory=out_of_memory):
        return cause
    if status.get("phase") == "Succeeded":
        return State.SUCCEEDED, 0, ""
    if lost := condition(pod, "DisruptionTarget") or (status if status.get("reason") else None):
        return State.FAILED, code or None, f"its pod was lost: {lost.get('message') or lost.get('reason')}"
    if details.get("reason") in ("StartError", "ContainerCannotRun"):
        return State.FAILED, code, f"its container could not start: {details.get('message', '')}".strip()
    if not code:
        return State.FAILED, None, "its pod failed before the command had ended"
    return State.FAILED, code, gpu_check.reason(details.get("message") or "")


def _containers(pod: Pod) -> list[Mapping[str, Any]]:
    status = pod.get("status", {})
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
