"""Add the driver to a host's survey: its state, and what site.yml would do about it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...common.errors import GpuyardError
from ...slurm.gres import AUTODETECT_PLUGINS
from ..host import software
from ..host.survey import Survey
from . import change
from .state import State, manager, read_state
from .vendors import Desired


def with_driver(seen: Survey, desired: dict[str, Any], autodetect: bool) -> Survey:
    """Add what the planner needs to know of the driver."""
    if not seen.family:
        return seen
    state = read_state(Desired(**desired))
    vendor, plugins = state.desired.vendor if state.managed else "", dict(seen.autodetect)
    if vendor and autodetect:
        plugins[AUTODETECT_PLUGINS[vendor]] = software.autodetect_support(AUTODETECT_PLUGINS[vendor])
    return replace(
        seen.plus(**_plan_lines(state)),
        driver_vendor=vendor,
        driver_awaited=state.awaited,
        driver_work=state.has_work,
        driver_pending=state.pending,
        driver_note=state.note,
        autodetect=plugins,
    )


def _plan_lines(state: State) -> dict[str, list[str]]:
    """Return the plan's faults, steps and warnings. The repository is asked only if site.yml is to install from it."""
    if not state.managed or state.desired.baking:
        return {}
    try:
        change.repository_of(state)
        steps = []
        if state.awaited:
            # Imported here, since a run with nothing to do does not need it.
            from .transaction import preview

            steps = preview(state, manager())
            if state.is_occupied and not state.in_service:
                steps.append("reboot, to load the driver. That ends whatever runs there outside Slurm.")
    except GpuyardError as error:
        return {"faults": [str(error)]}
    if state.awaited and state.wrong_packages:
        return {"steps": steps}
    if unheld := sorted(state.to_hold - state.held):
        steps.append(f"hold {', '.join(unheld)}.")
    if stale := sorted(state.ours & state.held - state.to_hold):
        steps.append(f"release the hold on {', '.join(stale)}.")
    warnings = [state.pending and change.unloadable(state)]
    if why := state.holds_kernel:
        warnings.append(
            f"gpuyard_driver: the kernel is held, since {why}. docs/admin/drivers.md says how to get a new one."
        )
    return {"steps": steps, "warnings": [each for each in warnings if each]}
