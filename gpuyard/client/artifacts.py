"""The artifacts that a run has left in its work folder."""

import json
from collections.abc import Iterable, Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.registry import has
from gpuyard.core import shell
from gpuyard.core.records import Record
from gpuyard.target import work_folder
from gpuyard.target.artifacts import captured
from gpuyard.target.transports import Transport

EARLIER_LABEL = "earlier_artifacts"


def earlier(record: Record) -> dict[str, list[str]]:
    """Return the artifacts that count as this run's although earlier runs made them, by those runs' work folders."""
    try:
        listed = json.loads(record.run.labels.get(EARLIER_LABEL, "{}"))
        return {work: [*map(str, names)] for work, names in listed.items()}
    except (ValueError, TypeError, AttributeError):
        raise GpuyardError(f"{record.folder}/run.json is damaged. Restore it, or move it away.") from None


def has_artifacts(transport: Transport, work: str, names: Iterable[str]) -> set[str]:
    """Return those that are there. One that several tasks share is there before they have succeeded."""
    return _found(transport, work, names, '[ -e "$_name/$_name" ]')


def whole_artifacts(transport: Transport, work: str, names: Iterable[str]) -> set[str]:
    """Return those that one task has made, and that have lost nothing. A purge of old files leaves the folders."""
    count = '"$(cd "$_name" && find "$_name" | wc -l)"'
    return _found(transport, work, names, f'{{ [ {count} = "$(cat "$_name/.entries" || echo none)" ]; }} 2> /dev/null')


def _found(transport: Transport, work: str, names: Iterable[str], test_of_unpacked: str) -> set[str]:
    script = f"""
        cd {shell.path(work)}/artifacts 2> /dev/null || exit 0
        for _name in *; do
            if {test_of_unpacked} || [ -f "$_name/$_name.tar.gz" ]; then echo "$_name"; fi
        done"""
    found = work_folder.checked(transport.execute(script), f"look for artifacts in {work}")
    return set(found.decode(errors="replace").split("\n")).intersection(names)


def as_tar(transport: Transport, record: Record, name: str) -> Iterator[bytes]:
    """Return a tar stream with the file or folder `name`."""
    known = sorted({each.name for job in record.run.jobs for each in (*job.inputs, *job.outputs)})
    if name not in known:
        raise GpuyardError(f'Run {record.id} has no artifact "{name}". It has: {", ".join(known) or "none"}.')
    if not has(record.target.backend, "work_folder"):
        raise GpuyardError(f"The backend {record.target.backend} keeps artifacts in the cluster. Get it from there.")
    if not has_artifacts(transport, record.work, [name]):
        raise GpuyardError(
            f'The artifact "{name}" is not in {record.work}: its job has not succeeded, or it was deleted. '
            f"See: gpuyard status {record.id}"
        )
    # What several tasks share is not counted.
    counted = any(each.name == name for job in record.run.jobs for each in captured(job))
    if counted and not whole_artifacts(transport, record.work, [name]):
        raise GpuyardError(
            f'The artifact "{name}" no longer has the files that it was made with, as after a purge of old files. '
            f"Run its job again, or copy what is left from {record.work}/artifacts/{name}."
        )
    pack = f"sh -c 'if [ -f {name}.tar.gz ]; then exec gzip -dc {name}.tar.gz; else exec tar -cf - {name}; fi'"
    return work_folder.packed(transport, record, f"{record.work}/artifacts/{name}", f"the artifact {name}", pack)
