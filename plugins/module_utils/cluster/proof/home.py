"""Prove that a home is shared: a job of its owner writes a file on each node, and reads those of the other nodes."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
import select
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence

from ...common.errors import GpuyardError
from ...slurm.config import load
from ...slurm.folder import read_folder
from ...slurm.live import read_jobs, read_nodes
from ..host import files
from .jobs import NotStarted, Submitter, finish
from .verdict import FAILED, NOT_CHECKED, PASSED

Result = tuple[str, str]

_STAMP = files.STATE_DIR / "home-proof"
_BATCH = 32
_ANSWER_SECONDS = 90
_CACHE_SECONDS = 6
# Reports whose files it can read whenever it is asked. Changing the folder first makes NFS list it anew.
SCRIPT = """
trap 'rm -f "$1.$2"' EXIT
trap exit TERM
echo "$2" > "$1.$2" || exit
echo gpuyard-home
while read -r _; do
    mkdir "$1-$2" && rmdir "$1-$2"
    echo gpuyard-home $(cat "$1".*)
done
"""


def prove_home(nodes: Sequence[str], user: str, source: str, again: Sequence[str]) -> dict[str, Result]:
    """Run on the controller. A pass is remembered until the home's `source` changes, or the node is in `again`."""
    try:
        home = pwd.getpwnam(user).pw_dir
    except KeyError:
        return dict.fromkeys(nodes, (FAILED, f'the controller has no user "{user}" to try a home with. Run site.yml.'))
    identity = files.digest(json.dumps([user, home, source]))
    kept = (files.read_text(_STAMP) or "").split()
    proven = set(kept[1:]) if kept[:1] == [identity] else set()
    passed = (PASSED, f"{user}'s home is shared.")
    results = dict.fromkeys(nodes, passed)
    kept_passes = proven - set(again)
    todo = [node for node in nodes if node not in kept_passes]
    if not todo:
        return results
    states, config = read_nodes(), load(read_folder(files.CONF_DIR))
    proven -= set(todo)
    usable = [
        name
        for name, state in states.items()
        if state.registered and state.partitions and set(state.flags) <= {"IDLE", "COMPLETING", "PLANNED"}
    ]
    for start in range(0, len(todo), _BATCH):
        batch = todo[start : start + _BATCH]
        idle = [node for node in batch if node in usable and not _has_jobs(node)]
        others = sorted(set(usable) - set(batch), key=lambda node: (node not in proven, node))[:1]
        witness = next((node for node in others if node in proven), None)
        partners = others if idle and (witness or len(idle) == 1) else []
        # The jobs are root's and then become the user, so that no researcher is charged for them.
        places = {node: Submitter(node, states[node], config, "root") for node in (*idle, *partners)}
        seen, troubles = _look(places, user, home) if len(places) > 1 else ({}, {})
        busy = (NOT_CHECKED, "its GPUs passed, but no two nodes, with this one, were free to try the shared home.")
        found = {**judge(seen, witness, user, home, passed), **troubles}
        results.update({node: found.get(node, busy) for node in batch})
        proven |= {node for node in batch if results[node] == passed}
    files.write(_STAMP, "\n".join([identity, *sorted(proven), ""]))
    return results


def judge(
    seen: Mapping[str, frozenset[str]], witness: str | None, user: str, home: str, passed: Result
) -> dict[str, Result]:
    """`seen` has whose files each node read. The shared home is the witness's, or else that of the most nodes."""
    if len(seen) < 2:
        return {}
    peers = {node: frozenset(other for other in seen[node] if node in seen.get(other, ())) for node in seen}
    (largest, count), *rest = Counter(peers.values()).most_common()
    tied = bool(rest) and rest[0][1] == count
    shared = peers.get(witness or "", frozenset() if tied else largest)
    results = {}
    for node in seen:
        strangers = sorted((shared - peers[node]) or (seen.keys() - peers[node] - {node})) or [node]
        fault = (
            f"the home {home} is not shared: {user} wrote a file there, and it did not pass between this node and "
            f"{strangers[0]}. Mount the same home on every node, as gpuyard_shared_home does."
        )
        results[node] = passed if node in shared and len(shared) > 1 else (FAILED, fault)
    return results


def _has_jobs(name: str) -> bool:
    """Jobs that are only completing, such as our own of a moment ago, get a little time."""
    deadline = time.monotonic() + 10
    while True:
        states = {job.state for job in read_jobs(node=name) if job.nodes}
        if states != {"COMPLETING"} or time.monotonic() > deadline:
            return bool(states)
        time.sleep(0.3)


def _look(places: Mapping[str, Submitter], user: str, home: str) -> tuple[dict[str, frozenset[str]], dict[str, Result]]:
    become = ["setpriv", f"--reuid={user}", f"--regid={pwd.getpwnam(user).pw_gid}", "--init-groups"]
    stem = f"{home}/.gpuyard-proof-{uuid.uuid4().hex}"
    jobs: dict[str, subprocess.Popen[bytes]] = {}
    troubles: dict[str, Result] = {}

    def answers() -> dict[str, frozenset[str]]:
        found, deadline = {}, time.monotonic() + _ANSWER_SECONDS
        for node in jobs.keys() - troubles.keys():
            try:
                found[node] = _answer(jobs[node], deadline)
            except NotStarted as error:
                troubles[node] = (NOT_CHECKED, f"its GPUs passed, but {user}'s job for the home did not start: {error}")
            except GpuyardError as error:
                troubles[node] = (FAILED, f"a job of {user} cannot use the home {home}: {error}")
        return found

    try:
        for node, submitter in places.items():
            program = [*become, "/bin/sh", "-c", SCRIPT, "sh", stem, node]
            jobs[node] = submitter.spawn(["--immediate=30", "--gres=none", "--mem=100M"], program)
        seen = answers()
        patience = time.monotonic() + _CACHE_SECONDS
        while True:
            for node in seen:
                with contextlib.suppress(OSError):
                    os.write(jobs[node].stdin.fileno(), b"\n")  # type: ignore[union-attr]
            seen = answers()
            if all(read >= seen.keys() for read in seen.values()) or time.monotonic() > patience:
                return seen, troubles
            time.sleep(1)
    finally:
        finish(list(jobs.values()))


def _answer(job: subprocess.Popen[bytes], deadline: float) -> frozenset[str]:
    output = ""
    while job.stdout and select.select([job.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
        chunk = os.read(job.stdout.fileno(), 65536)
        output += chunk.decode("utf-8", "replace")
        if found := re.search("^gpuyard-home(.*)\n", output, re.MULTILINE):
            return frozenset(found[1].split())
        if not chunk:
            break
    # Without what differs from job to job, so that nodes with one fault share a row.
    said = re.sub(r"/\.gpuyard-proof-[^\s:]+|srun: error: .*Exited.*|srun: job [0-9]+ .*", "", output)
    said = " ".join(said.split())[-300:] or f"no answer within {_ANSWER_SECONDS} s"
    raise (NotStarted if "Unable to allocate resources" in output else GpuyardError)(said)
