"""What has been noticed, and what each receiver has yet to get. It outlasts an outage and a reboot."""

from __future__ import annotations

import contextlib
import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...common import versioned
from ...common.errors import GpuyardError
from ..host import files
from . import events
from .events import Event

# Format 1 had no `database_silences`.
FORMAT = 2
_UPGRADE = "Upgrade gpuyard, and run site.yml."
MOST_WAITING = 10_000
SECRETS = Path("/etc/gpuyard/alerts.json")


@dataclass
class Ledger:
    nodes: dict[str, list[str]] = field(default_factory=dict)
    proofs: dict[str, str] = field(default_factory=dict)
    # Empty until slurmctld has answered once.
    cluster: str = ""
    # Rounds in a row in which it did not.
    silences: int = 0
    # The same for slurmdbd.
    database_silences: int = 0
    waiting: dict[str, list[dict[str, str]]] = field(default_factory=dict)

    def add(self, news: Iterable[Event], receivers: Iterable[str]) -> None:
        entries = [entry(event) for event in news]
        self.waiting = {name: [*self.waiting.get(name, ()), *entries][-MOST_WAITING:] for name in receivers}


def entry(event: Event) -> dict[str, str]:
    return {"id": uuid.uuid4().hex, "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), **vars(event)}


@contextlib.contextmanager
def opened() -> Iterator[Ledger]:
    """A playbook may be waiting for this lock, so nothing slow is done while it is held."""
    path = files.STATE_DIR / "alerts.json"
    with files.one_at_a_time("alerts"):
        before = files.read_text(path)
        try:
            ledger = Ledger(**versioned.loads(before, FORMAT, path, _UPGRADE)) if before else Ledger()
        except (ValueError, KeyError, TypeError, AttributeError):
            # Telling once more of what is still wrong is better than never telling again.
            ledger = Ledger()
        yield ledger
        after = json.dumps({"format": FORMAT, **vars(ledger)})
        if after != before:
            files.write(path, after, 0o600)


def receivers() -> dict[str, str]:
    """Return the URL of "webhook", of "slack", or of both."""
    try:
        urls = versioned.loads(SECRETS.read_bytes(), FORMAT, SECRETS, _UPGRADE)
        return {name: url for name, url in urls.items() if url}
    except OSError as error:
        raise GpuyardError(f"Cannot read {SECRETS}: {error.strerror}. site.yml writes it, for root alone.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise GpuyardError(f"{SECRETS} is damaged. Run site.yml to write it again.") from None


def note_proofs(failed: Mapping[str, str], passed: list[str], not_run: Mapping[str, str]) -> None:
    names = receivers()
    with opened() as ledger:
        news, ledger.proofs = events.of_proofs(ledger.proofs, failed, passed, not_run)
        ledger.add(news, names)
