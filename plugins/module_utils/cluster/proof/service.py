"""The controller's own tests: of nodes that owe a proof, of idle GPUs once a day, and of GPUs under failed jobs."""

from __future__ import annotations

import time
from collections.abc import Collection

from ...common.errors import GpuyardError
from ...slurm.reservations import HOLD, reservations
from ..alerts import ledger
from ..control import lock
from ..host import files
from ..node.reasons import REBOOT
from . import admission, batch, standing
from .failed_jobs import FailedJobs
from .fleet import Fleet
from .overview import verdict_of
from .prove import PROVEN
from .settings import DAY
from .verdict import Verdict, news_for_alerts
from .waiting import Waiting

_TICK = 5
# A playbook proves the nodes itself once its change is made.
_AFTER_A_CHANGE = 30
HOUR = 3600


class Service:
    def __init__(self) -> None:
        self._waiting = Waiting()
        self._failed_jobs = FailedJobs()
        self._renewed = 0.0

    def serve(self) -> None:
        complaint = ""
        while True:
            more, spent = False, 0.0
            try:
                with files.one_at_a_time("proof"):
                    began = time.monotonic()
                    more = self.tick()
                    spent = time.monotonic() - began
                complaint = ""
            except (GpuyardError, OSError) as error:
                self._waiting.end()
                if str(error) != complaint:
                    print(complaint := str(error), flush=True)
            # Even with more to do, a playbook that waits for the lock gets its turn. A large cluster rests longer.
            self._waiting.sleep(0.2 if more else max(_TICK, min(10 * spent, 60)))

    def tick(self) -> bool:
        """Return whether any node was tested."""
        if _is_changing() or not (files.STATE_DIR / "cluster.json").exists():
            self._waiting.end()
            return False
        fleet, now = Fleet.read(), time.time()
        if fleet.stored.pending:
            raise GpuyardError("No node is tested, since site.yml stopped in mid-change. Run it again.")
        admission.reconcile(fleet)
        self._renew_holds(fleet, now)
        if fleet.settings.interval:
            self._failed_jobs.mark_suspects(fleet, now)
        names = [name for name in fleet.names if is_open_to_tests(fleet, name, now)]
        granted = self._waiting.make_room(fleet)
        chosen, room = _next_batch(fleet, [name for name in names if is_ready(fleet, name, now)], granted)
        for name in set(granted) - set(chosen):
            admission.close_test(name)
        if chosen:
            tested = batch.Batch(fleet).test({name: fleet.settings.testers[name] for name in chosen})
            _report([verdict_of(fleet, name, tested.get(name)) for name in dict.fromkeys([*chosen, *tested])])
        for name in chosen:
            # A GPU that serves shards looks free and is not. Trying on and on would keep the node reserved.
            if fleet[name].state == standing.PASSED and is_ready(fleet, name, now):
                fleet[name].retry_at = now + HOUR
                fleet.save(name)
        self._waiting.keep(
            fleet, [name for name in names if room and name not in chosen and must_queue(fleet, name, now)]
        )
        return bool(chosen or granted)

    def _renew_holds(self, fleet: Fleet, now: float) -> None:
        if now - self._renewed > DAY:
            self._renewed = now
            for name in fleet.holds:
                reservations().renew(HOLD, name)


def _next_batch(fleet: Fleet, ready: list[str], granted: Collection[str]) -> tuple[list[str], int]:
    """Return the nodes to test now, and how many that are in service may be among them."""
    # A prolog that fails for the proof's user alone would otherwise have Slurm drain one node after the other.
    room = max(0, max(1, fleet.settings.cap) - sum(fleet[name].tripped for name in fleet.names))
    serving = sorted((name for name in ready if not fleet[name].held), key=lambda name: name not in granted)
    # Held nodes are idle for nothing, so they go first.
    return [*(name for name in ready if fleet[name].held), *serving[:room]][: batch.SIZE], room


def _is_changing() -> bool:
    """A rolling reboot holds the lock too, for hours, but keeps to the nodes that it has drained or reserved."""
    if (held := lock.read()).holder:
        return not held.rolling
    changed, proven = (
        path.stat().st_mtime if path.exists() else 0
        for path in (files.STATE_DIR / "lock.json", files.STATE_DIR / PROVEN)
    )
    return proven < changed and 0 <= time.time() - changed < _AFTER_A_CHANGE


def _report(verdicts: list[Verdict]) -> None:
    for each in verdicts:
        print(f"{each.node}: {each.result}: {' '.join(each.notes)}", flush=True)
    if ledger.SECRETS.exists():
        ledger.note_proofs(**news_for_alerts(verdicts))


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
