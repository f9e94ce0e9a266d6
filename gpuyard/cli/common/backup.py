"""The backup that the commands which start runs make by themselves."""

from gpuyard.client.backup import automatic
from gpuyard.client.client import Client
from gpuyard.config import load_quietly
from gpuyard.core.records import Record


def back_up(client: Client, *records: Record) -> None:
    """After a submission, and after an end. A broken config has had its warning by now."""
    automatic(client, load_quietly(), records)
