"""Which nodes the controller should test by itself now."""

from __future__ import annotations

from ..node.reasons import REBOOT
from . import admission, standing
from .fleet import Fleet

HOUR = 3600


def is_open_to_tests(fleet: Fleet, name: str, now: float) -> bool:
    kept = fleet[name]
    if name not in fleet.settings.testers or kept.state == standing.RELEASED or kept.faults:
        return False
    if kept.retry_at is None or now < kept.retry_at or admission.obstacle(fleet, name):
        return False
    if name in fleet.rebooting or fleet.nodes[name].reason.startswith(REBOOT):
        return False
    # An admin's maintenance is no time for a routine test.
    return kept.state != standing.PASSED or not fleet.nodes[name].in_maintenance


def urgent_gpus(fleet: Fleet, name: str, now: float) -> set[str]:
    kept = fleet[name]
    if kept.state != standing.PASSED:
        return {gpu.id for gpu in fleet.gpus(name)} - set(kept.passed)
    return {gpu for gpu in kept.suspects if gpu in kept.gpus and now - kept.gpus[gpu]["at"] >= HOUR}


def is_ready(fleet: Fleet, name: str, now: float) -> bool:
    """Return whether something that is due for a test is free."""
    kept, interval = fleet[name], fleet.settings.interval
    if "COMPLETING" in fleet.nodes[name].flags:
        return False
    if not fleet.gpus(name):
        return kept.state != standing.PASSED and fleet.nodes[name].flags[0] != "ALLOCATED"
    stale = {gpu for gpu, each in kept.gpus.items() if interval and now - each["at"] >= interval}
    due = urgent_gpus(fleet, name, now) | (stale if kept.state == standing.PASSED else set())
    return any(gpu.id in due for gpu in fleet.free_gpus(name))


def must_queue(fleet: Fleet, name: str, now: float) -> bool:
    """Return whether users' jobs would take the next GPU that comes free before we saw it."""
    if fleet[name].held or fleet.free_gpus(name):
        return False
    return bool(urgent_gpus(fleet, name, now)) if fleet.gpus(name) else fleet[name].state != standing.PASSED
