"""Which packages a host still needs for its groups and features, and their installation."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ...common.errors import GpuyardError, raise_if_any
from ..packages.needs import Need, Wanted, needs_of
from .survey import Survey

# A host that has everything does not compile the rest of `packages`, so that is imported where it is used.
if TYPE_CHECKING:
    from ..packages.work import Work

_DETAILED = ("fabric", "login_tools", "shared_home")


def request(groups: Sequence[str], named: Mapping[str, Sequence[str]], features: Mapping[str, Any]) -> str:
    """Return the request as JSON. `named` is slurm_packages, and `features` those that are on."""
    details = {name: features[name] for name in _DETAILED if name in features}
    return json.dumps({"groups": groups, "named": named, "features": list(features), "details": details})


def with_packages(survey: Survey, given: Mapping[str, Any]) -> Survey:
    """Add the packages that the roles would install, by owner, or why they must not. `given` is a `request`."""
    if not survey.family:
        return survey
    plugins = [plugin for plugin, found in survey.autodetect.items() if "package" in found]
    wanted = Wanted(survey.family, plugins=plugins, **given)
    if wanted.named.keys() - {"munge"}:
        # What the distribution offers says nothing of the site's own packages.
        survey = replace(survey, offered_version=None)
    needs = needs_of(wanted)
    # A valid applied state says that the roles have worked with this very software.
    if survey.applied and _are_met(needs, wanted.family):
        return survey
    from ..packages import fitness

    if faults := fitness.faults(wanted):
        return survey.plus(faults=faults)
    if "database" in wanted.groups and (others := fitness.other_databases()):
        tune = "Give it the InnoDB settings that Slurm's accounting guide recommends."
        survey = survey.plus(warnings=[f"MariaDB also holds {others[0]}, so it is neither tuned nor restarted. {tune}"])
    try:
        work = _work(wanted, needs)
        if not work.names:
            return survey
        step, version = work.foresee(survey.offered_version)
    except GpuyardError as error:
        return survey.plus(faults=[str(error)])
    offered = None if survey.slurm_version else version
    return replace(survey, install=work.by_owner, offered_version=offered).plus(steps=[step])


def install(wanted: Wanted, only: str | None, check_mode: bool) -> dict[str, Any]:
    """Install what the host lacks, or `only` one group's or feature's share, judged with fresh package lists."""
    from ..packages import fitness
    from ..packages.work import require_programs

    raise_if_any(fitness.faults(wanted))
    work = _work(wanted, [need for need in needs_of(wanted) if only in (None, need.owner)], only is None)
    if work.names and not check_mode:
        work.carry_out()
        if only is None:
            require_programs(wanted)
    shares_mariadb = "database" in wanted.groups and bool(fitness.other_databases())
    return {"changed": bool(work.names), "installed": work.by_owner, "shares_mariadb": shares_mariadb}


def _are_met(needs: Sequence[Need], family: str) -> bool:
    if any(need.met is False for need in needs):
        return False
    if not (names := [name for need in needs if need.met is None for name in need.packages]):
        return True
    from ..packages.installer import manager_of

    return not manager_of(family).absent(names)


def _work(wanted: Wanted, needs: Sequence[Need], all_owners: bool = True) -> Work:
    from ..packages.work import Work, require_programs

    work = Work(wanted, needs)
    if all_owners and not work.names:
        require_programs(wanted)
    return work
