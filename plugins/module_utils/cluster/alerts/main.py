"""The entry point of gpuyard-alerts, which a timer starts. It only ever reads from Slurm."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping, Sequence

from ...common.errors import GpuyardError
from ...slurm.live import database_trouble, has_database, read_nodes, read_settings
from ..host import files
from . import events, ledger, messages
from .events import Event

# A change of configuration restarts slurmctld or slurmdbd, and that is no news.
SILENCES_TO_TELL = 6
_MOST_IN_A_MESSAGE = 2000


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuyard-alerts", description="Tell a webhook or Slack of drained nodes.")
    parser.add_argument("command", choices=["tell", "test"], help="send what is new, or a test message")
    command = parser.parse_args(argv).command
    try:
        urls = ledger.receivers()
        if command == "test":
            with ledger.opened() as kept:
                cluster = kept.cluster
            sent = [_send(name, url, cluster, [ledger.entry(Event("test", ""))]) for name, url in urls.items()]
            return 0 if all(sent) else 1
        # Two at once would both send what waits.
        with files.one_at_a_time("alerts-sender"):
            _notice(urls)
            sent = [_deliver(name, url) for name, url in urls.items()]
        return 0 if all(sent) else os.EX_TEMPFAIL
    except (GpuyardError, OSError) as error:
        print(f"gpuyard-alerts: {error}", file=sys.stderr)
        return 1


def _notice(urls: Mapping[str, str]) -> None:
    try:
        nodes, settings = read_nodes(), read_settings()
    except GpuyardError as error:
        print(f"gpuyard-alerts: {error}", file=sys.stderr)
        with ledger.opened() as kept:
            kept.silences += bool(kept.cluster)
            if kept.silences == SILENCES_TO_TELL:
                kept.add([Event("controller_silent", "", str(error)[:500])], urls)
        return
    with ledger.opened() as kept:
        back = [Event("controller_returned", "")] if kept.silences >= SILENCES_TO_TELL else []
        news, kept.nodes = events.of_nodes(kept.nodes, nodes)
        kept.cluster, kept.silences = settings.get("clustername", ""), 0
        kept.add([*back, *news], urls)
    trouble = database_trouble() if has_database(settings) else ""
    with ledger.opened() as kept:
        if not trouble and kept.database_silences >= SILENCES_TO_TELL and has_database(settings):
            kept.add([Event("database_returned", "")], urls)
        kept.database_silences = kept.database_silences + 1 if trouble else 0
        if kept.database_silences == SILENCES_TO_TELL:
            kept.add([Event("database_silent", "", trouble)], urls)


def _deliver(name: str, url: str) -> bool:
    with ledger.opened() as kept:
        cluster, entries = kept.cluster, kept.waiting.get(name, [])[:_MOST_IN_A_MESSAGE]
    if not entries:
        return True
    if not _send(name, url, cluster, entries):
        return False
    notified = {entry["id"] for entry in entries}
    with ledger.opened() as kept:
        kept.waiting[name] = [entry for entry in kept.waiting.get(name, ()) if entry["id"] not in notified]
    return True


def _send(name: str, url: str, cluster: str, entries: messages.Entries) -> bool:
    try:
        messages.post(url, messages.BODIES[name](cluster, entries))
    except GpuyardError as error:
        print(f"gpuyard-alerts: could not tell gpuyard_alerts_{name}: {error}", file=sys.stderr)
        return False
    print(f"Told gpuyard_alerts_{name} of {len(entries)} event(s).")
    return True
