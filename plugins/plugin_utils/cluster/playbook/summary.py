"""The summary with which a run of site.yml or verify.yml ends. Pure.

A step of the plan counts as done only where the run is known to have got past it.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ....module_utils.slurm.hostlist import compress
from .journal import CHANGED, FAILED, UNREACHABLE, Entry
from .messages import merged, named_in, subjects_of

_LOCK, _AFTER_ROLES, _BEGIN, _REPORT = "_control lock", "_control revive", "_control begin", "_report"
# These change no file or setting, even when they fail.
_READING = frozenset({"_inspect", "_examine", _REPORT, _LOCK, "_control look", "_control unlock"})
# The roles carry out these steps, and those that begin with their hosts. The SSH guard is turned on later.
_OF_ROLES = re.compile(r"Turn off |Turn on (?!.*ssh_guard)|Set up |Give the cluster's munge key|Bring gpuyard's")


@dataclass(frozen=True)
class Outcome:
    """What is known of a run at its end."""

    entries: Sequence[Entry] = ()
    check_mode: bool = False
    # The names of the cluster's hosts and nodes, each with its host.
    names: Mapping[str, str] = field(default_factory=dict)
    # The hosts that the run began with, those that are still in it, and those that --limit left out.
    hosts: Collection[str] = ()
    remaining: Collection[str] = ()
    outside: Collection[str] = ()
    # From the plan, if one was made.
    needed: bool = False
    steps: Sequence[str] = ()
    because: Sequence[str] = ()
    prepare: Collection[str] = ()
    undone: Sequence[str] = ()
    # Deferred changes, and hosts' failures in rounds that stand. None until a round has ended.
    unfinished: Sequence[str] | None = None
    # None unless Slurm refused a round. Then, whether the earlier files are back.
    rolled_back: bool | None = None
    # The proof's table, or nothing if the run did not get that far, and the failures that it does not show.
    table: str = ""
    faults: Sequence[str] = ()


class Summary:
    def __init__(self, outcome: Outcome) -> None:
        self._run = outcome

    @property
    def failed(self) -> bool:
        return not self._run.table or set(self._run.remaining) != set(self._run.hosts)

    def text(self) -> str:
        run = self._run
        done, open_steps = self._steps
        warnings = merged((entry.host, each) for entry in run.entries for each in entry.warnings)
        lines = [f"Summary: {self._headline()}"]
        lines += _section("Would change" if run.check_mode else "Changed", done)
        lines += _section("Left undone", [*self._hosts_left_out(), *run.undone, *(run.unfinished or ()), *open_steps])
        lines += _section("Warnings", warnings)
        lines += ["Proof:", *run.faults, run.table] if run.table else ["Proof: it did not run."]
        return "\n".join(lines)

    def _headline(self) -> str:
        run = self._run
        result = "the run FAILED." if self.failed else "the run succeeded."
        if run.check_mode:
            return f"the check {'FAILED' if self.failed else 'succeeded'}. Nothing was changed."
        if run.rolled_back:
            kept = " Earlier rounds of this run stand." if run.unfinished is not None else ""
            return f"{result} The change of Slurm's files was rolled back.{kept}"
        if run.rolled_back is not None:
            return f"{result} Slurm refused the new files, and they were NOT rolled back."
        if not self._touched and not self._steps[0]:
            # The proof may drain, hold or resume a node, and its table says so.
            return f"{result} {'No file or setting' if self._seen(_REPORT) else 'Nothing'} was changed."
        if self._seen(_REPORT) or not run.needed:
            return result
        began = any(entry.called for entry in run.entries if entry.step == _BEGIN)
        return f"{result} It stopped part-way" + ("." if began else ", before any of Slurm's files was replaced.")

    def _seen(self, step: str) -> Entry | None:
        return next((entry for entry in self._run.entries if entry.step == step), None)

    @cached_property
    def _locked(self) -> bool:
        lock = self._seen(_LOCK)
        return lock is not None and lock.outcome not in (FAILED, UNREACHABLE)

    @cached_property
    def _touched(self) -> bool:
        """Whether anything can have been changed."""
        return bool(self._locked and self._run.prepare) or any(
            entry.called and entry.outcome in (CHANGED, FAILED, UNREACHABLE) and entry.step not in _READING
            for entry in self._run.entries
        )

    @cached_property
    def _steps(self) -> tuple[list[str], list[str]]:
        """Return what was done, and the steps that were not."""
        run = self._run
        steps = [*(f"Slurm: {change}." for change in run.because if run.steps), *run.steps]
        if run.check_mode:
            return steps, []
        end, after_roles = self._seen(_REPORT), self._seen(_AFTER_ROLES)
        set_up = set(run.prepare) - set((end or after_roles or Entry(gone=list(run.prepare))).gone)
        behind = subjects_of("\n".join(run.unfinished or ()), run.names) | set(end.gone if end else ())
        done, left = [], []
        for step in steps:
            about = named_in(step, run.names)
            own = about if _OF_ROLES.match(step) else subjects_of(step, run.names)
            if roles_hosts := own & set(run.prepare):
                about, missed = roles_hosts, roles_hosts - set_up
            elif end and run.rolled_back is None:
                missed = about & behind
            else:
                left.append(step)
                continue
            if missed and missed == about:
                left.append(step)
            else:
                done.append(f"{step} (Not finished on {compress(missed)}.)" if missed else step)
        guarded = [entry.host for entry in run.entries if entry.step == "_ssh_guard_trial" and entry.outcome == CHANGED]
        done += [f"Guard SSH on {compress(guarded)}."] if guarded else []
        done += dict.fromkeys(note for entry in run.entries for note in entry.notes)
        return done, [f"{'Not finished' if self._touched else 'Not begun'}: {step}" for step in left]

    def _hosts_left_out(self) -> Iterator[str]:
        run = self._run
        own = [entry for entry in run.entries if entry.outcome == UNREACHABLE]
        unreachable = {host for entry in own for host in entry.blamed or [entry.host]}
        # A failure of a task that runs once takes every host out of the play, and is not theirs.
        once = [entry for entry in run.entries if entry.step and not entry.host]
        gone = set(run.hosts) - set(run.remaining)
        if run.rolled_back is not None or any(entry.outcome in (FAILED, UNREACHABLE) for entry in once):
            # The lock is given back after the failure, when no host is left.
            gone = next((set(entry.gone) for entry in reversed(once) if len(entry.gone) < len(run.hosts)), set())
        if failed := gone - unreachable:
            yield f"{compress(failed)}: failed, and took no part in the rest of the run."
        if unreachable:
            yield f"{compress(unreachable)}: unreachable."
        if outside := set(run.outside) - named_in(" ".join(run.undone), run.names):
            yield f"{compress(outside)}: outside --limit."


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *("  " + line.replace("\n", "\n    ") for line in lines)] if lines else []
