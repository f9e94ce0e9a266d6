"""Which hosts the roles have to visit, and where the munge key comes from."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from ...module_utils.cluster.host.files import digest
from ...module_utils.cluster.host.survey import Survey
from ...module_utils.common.errors import GpuyardError
from ...module_utils.slurm.hostlist import compress
from .role_sources import code_digest
from .situation import Situation

# Debian's, so that a host agrees with one that got its user from the package.
_SLURM_IDS = [64030, 64030]
# Beside it, in the range that no distribution gives to people.
_PROOF_IDS = [64039, 64039]


@dataclass(frozen=True)
class Key:
    # None until it has been generated.
    fingerprint: str | None
    # The host to read it from, or None where slurm_munge_key gives it.
    source: str | None


def choose_key(situation: Situation) -> Key:
    key = _best_key(situation)
    in_use = situation.view.stored.key
    busy = [host for host, survey in situation.surveys.items() if survey.runs_jobs and survey.key != key.fingerprint]
    if key.fingerprint != in_use and busy:
        raise GpuyardError(f"{compress(busy)}: a new munge key would cut off running jobs. Drain the cluster first.")
    if in_use and key.fingerprint != in_use and situation.unseen and situation.view.survey.key != key.fingerprint:
        raise GpuyardError(f"A new munge key would cut off {compress(situation.unseen)}. Run on all hosts.")
    return key


def _best_key(situation: Situation) -> Key:
    if situation.settings.key:
        return Key(situation.settings.key, None)
    holders = {host: survey for host, survey in situation.surveys.items() if survey.key}
    if holders:
        # A package generates a key of its own, so one that is in use beats one that merely exists.
        def standing(host: str) -> tuple[bool, bool]:
            return holders[host].key == situation.view.stored.key, holders[host].runs("slurmctld", "slurmd")

        source = max(holders, key=standing)
        return Key(holders[source].key, source)
    if situation.unseen:
        raise GpuyardError(
            f"No host in reach has a munge key, and {compress(situation.unseen)} may hold the cluster's. "
            "Run on all hosts, leave those out of the inventory for now, or set slurm_munge_key."
        )
    return Key(None, situation.inventory.controller)


def slurm_ids(situation: Situation) -> list[int]:
    return next((survey.slurm_ids for survey in situation.surveys.values() if survey.slurm_ids), _SLURM_IDS)


def proof_ids(situation: Situation) -> list[int]:
    return next((survey.proof_ids for survey in situation.surveys.values() if survey.proof_ids), _PROOF_IDS)


def vendors_of(survey: Survey) -> list[str]:
    """Return the vendors of the host's real GPUs."""
    hardware = survey.hardware or {}
    # With those that have no driver yet, so that the roles' inputs are the same before it comes and after.
    found = {gpu["vendor"] for gpu in hardware.get("gpus", [])} | {survey.driver_vendor}
    return [] if hardware.get("simulated") else sorted(found - {""})


def hosts_to_prepare(situation: Situation, key: Key, due: Collection[str] = ()) -> dict[str, str]:
    """Return each host that the roles would change, with the inputs for its next applied state."""
    stale = {}
    for name, host in situation.hosts.items():
        settings, survey = host.settings, host.survey
        groups = situation.inventory.groups_of(name)
        given = [code_digest(groups, settings), groups, settings.packages, settings.buffer_mib, survey.hostname]
        optional = [settings.containers, settings.tcpx, settings.features]
        inputs = digest(json.dumps([*given, *optional, sorted(survey.autodetect), vendors_of(survey)], sort_keys=True))
        lacks_plugin = any("plugin" not in found and "package" in found for found in survey.autodetect.values())
        unfinished = lacks_plugin or survey.driver_work or bool(survey.install)
        if name in due or survey.applied != inputs or not survey.key or survey.key != key.fingerprint or unfinished:
            stale[name] = inputs
    return stale
