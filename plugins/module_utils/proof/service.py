"""The controller's own tests: of nodes that owe a proof, of idle GPUs once a day, and of GPUs under failed jobs."""

from __future__ import annotations

import re
import time

from ..alerts import ledger
from ..control import lock
from ..errors import GpuyardError
from ..host import files
from ..metrics import cluster
from ..process import output_of
from ..runtime.reasons import REBOOT
from ..slurm.hostlist import expand
from ..slurm.reservations import HOLD, TEST, reservations
from . import admission, batch, standing
from .fleet import Fleet
from .overview import verdict_of
from .prove import PROVEN
from .settings import DAY, PROOF_USER
from .verdict import FAILED, PASSED, Verdict
from .waiting import Waiting

HOUR = 3600
_TICK = 5
# A playbook proves the nodes itself once its change is made.
_AFTER_A_CHANGE = 30
_FAILED_JOBS_EVERY = 60


class Service:
    def __init__(self) -> None:
        self._waiting = Waiting()
        self._renewed = self._read_jobs = 0.0
        self._seen_jobs: set[str] = set()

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
            self._waiting.end()
            return False
        admission.reconcile(fleet)
        self._renew_holds(fleet, now)
        self._note_failed_jobs(fleet, now)
        names = [name for name in fleet.names if is_open_to_tests(fleet, name, now)]
        granted = self._waiting.make_room(fleet)
        ready = [name for name in names if is_ready(fleet, name, now)]
        # Held nodes are idle for nothing, so they go first.
        chosen = sorted(ready, key=lambda name: (name not in granted, not fleet[name].held))[: batch.SIZE]
        for name in set(granted) - set(chosen):
            reservations().free(TEST, name)
        if chosen:
            tested = batch.Batch(fleet).test({name: fleet.settings.testers[name] for name in chosen})
            _report([verdict_of(fleet, name, tested.get(name)) for name in dict.fromkeys([*chosen, *tested])])
        self._waiting.keep(fleet, [name for name in names if name not in chosen and must_queue(fleet, name)])
        return bool(chosen or granted)

    def _renew_holds(self, fleet: Fleet, now: float) -> None:
        if now - self._renewed > DAY:
            self._renewed = now
            for name in fleet.holds:
                reservations().renew(HOLD, name)

    def _note_failed_jobs(self, fleet: Fleet, now: float) -> None:
        """Slurm shows a job for some minutes after its end."""
        if now - self._read_jobs < _FAILED_JOBS_EVERY or not fleet.settings.interval:
            return
        self._read_jobs = now
        failed = failed_gpu_jobs()
        news = [failed[job] for job in failed.keys() - self._seen_jobs]
        running = cluster.read().jobs if news else {}
        for ended, names in news:
            for name in set(names).intersection(fleet.names):
                # Slurm forgets which GPUs a job had. They are among those that no other job has held ever since.
                older = (job for job in running.get(name, ()) if (job["seconds"] or 0) > now - ended + 1)
                others = {index for job in older for index in job["indices"]}
                used = (gpu.id for index, gpu in enumerate(fleet.gpus(name)) if index not in others)
                fleet[name].suspects = sorted({*fleet[name].suspects, *used})
                fleet.save(name)
        self._seen_jobs = set(failed)


def failed_gpu_jobs() -> dict[str, tuple[int, list[str]]]:
    """Return when each of them ended, and its nodes."""
    fields = (
        "JobID",
        "EndTime",
        "NodeList",
        "UserName",
        *(f"tres-per-{each}" for each in ("job", "node", "socket", "task")),
    )
    ask = [
        "squeue",
        "--all",
        "--noheader",
        "--states=FAILED,NODE_FAIL",
        f"--Format={','.join(f'{each}:0|' for each in fields)}",
    ]
    rows = re.findall(
        r"^([0-9]+)\|([0-9]+)\|([^|]+)\|([^|]*)\|.*(?:gpu|shard)", output_of(ask, env={"SLURM_TIME_FORMAT": "%s"}), re.M
    )
    return {job: (int(ended), expand(nodes)) for job, ended, nodes, user in rows if user != PROOF_USER}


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
    if not fleet.gpus(name):
        return kept.state != standing.PASSED and fleet.nodes[name].flags[0] != "ALLOCATED"
    stale = {gpu for gpu, each in kept.gpus.items() if interval and now - each["at"] >= interval}
    due = urgent_gpus(fleet, name, now) | (stale if kept.state == standing.PASSED else set())
    return any(gpu.id in due for gpu in fleet.free_gpus(name))


def must_queue(fleet: Fleet, name: str) -> bool:
    """Return whether users' jobs would take the next GPU that comes free before we saw it."""
    if fleet[name].held or fleet.free_gpus(name):
        return False
    return bool(urgent_gpus(fleet, name, time.time())) if fleet.gpus(name) else fleet[name].state != standing.PASSED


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
        ledger.note_proofs(
            failed={each.node: " ".join(each.notes) for each in verdicts if each.result == FAILED},
            passed=[each.node for each in verdicts if each.result == PASSED],
            not_run={each.node: " ".join(each.notes) for each in verdicts if each.not_run},
        )
