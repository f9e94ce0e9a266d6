"""Records and results in a bucket: sync, and retrieve."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from gpuyard.client.client import Client
from gpuyard.config import Settings
from gpuyard.core.records import Record
from gpuyard.log import logger

# One command has one client. It tries again at a run's end, which may be days later, but repeats no warning.
_last_problem: WeakKeyDictionary[Client, str] = WeakKeyDictionary()


def automatic(client: Client, settings: Settings, records: Sequence[Record]) -> None:
    """Do what use_protocol_sync and use_results_storage ask for, once `records` were submitted or have ended."""
    wanted = settings.backup
    if not wanted.url or not (wanted.sync_records or wanted.store_results):
        return
    try:
        # Imported here, so that a submission without a bucket does not wait for it to load.
        from gpuyard.client.backup.sync import in_passing

        problems = in_passing(client, settings, records)
    except KeyboardInterrupt:
        problems = ["It was interrupted."]
    except Exception as error:
        # The run is queued or over, and no fault of a backup may make it look failed.
        problems = [str(error) or repr(error)]
    if problems and _last_problem.get(client) != problems[0]:
        _last_problem[client] = problems[0]
        logger.warning(f"the backup is not up to date. {problems[0]} To catch up: gpuyard sync")
