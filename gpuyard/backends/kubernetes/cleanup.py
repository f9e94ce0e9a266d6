"""After a job's end: bring what its claim holds, and remove from the cluster what is safe here."""

import contextlib
import os
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes import claims, logs, objects, render
from gpuyard.backends.kubernetes.api import Api
from gpuyard.backends.kubernetes.fetching import Fetch
from gpuyard.backends.kubernetes.local_copy import Kept
from gpuyard.core.task_script import OUTPUT_INSIDE
from gpuyard.target.extract import extract

# How long a pod that reads a claim may take to start: when someone has asked for its files, and when nobody has.
_ASKED_S, _UNASKED_S = 600, 30
# So much is fetched without being asked for.
_SMALL_KIB = 6 << 10


def is_small(size_kib: int | None) -> bool:
    return size_kib is not None and size_kib <= _SMALL_KIB


def fetch_output(api: Api, kept: Kept, asked: bool = True) -> None:
    left_out: list[str] = []
    # Another client that has fetched it may delete the claim.
    with logs.locked(kept.results):
        if not kept.lacks_output:
            return
        if kept.size_kib(kept.job.indices) != 0:
            extract(_archive(api, kept, OUTPUT_INSIDE, asked), kept.results, left_out.append)
            _flush(kept.results)
        kept.note("left-out", [text.rstrip(".") for text in left_out])
        kept.note("fetched")


def fetch_logs(api: Api, kept: Kept, asked: bool = True) -> None:
    """Fetch the claim's copy of the logs, for when the nodes no longer had all lines."""
    with logs.locked(kept.whole_log(None)):
        if not (due := list(filter(kept.lacks_lines, kept.job.indices))):
            return
        with tempfile.TemporaryDirectory(dir=kept.log(None).parent) as folder:
            extract(_archive(api, kept, render.LOGS_INSIDE, asked), Path(folder), lambda _: None)
            for index in due:
                copies = [Path(folder, f"{number}.log") for number in kept.numbers(index)]
                if any(copy.is_file() for copy in copies):
                    logs.join(copies, kept.whole_log(index))
        kept.note("logs-fetched")


def fetch_if_small(api: Api, kept: Kept) -> None:
    """It is tried once."""
    size = kept.size_kib(kept.job.indices)
    if kept.claim and kept.is_over and (size is None or is_small(size)) and not kept.fact("tried"):
        kept.note("tried")
        with contextlib.suppress(GpuyardError):
            fetch_output(api, kept, asked=False)
            fetch_logs(api, kept, asked=False)
        tidy(api, kept)


def tidy(api: Api, kept: Kept) -> None:
    """Remove the objects of a job whose tasks have ended. Its Job stays until their logs and output are saved."""
    is_safe = kept.is_over and not kept.lacks_output and not kept.lacks_logs
    if kept.job.secrets:
        api.delete("secrets", kept.name)
    if kept.job.pod.pull_login and (is_safe or not kept.claim):
        api.delete("secrets", f"{kept.name}-pull")
    if kept.is_over:
        if not is_safe:
            keep_claim(api, kept)
        api.delete("jobs", kept.name)
        if is_safe and kept.own_claim:
            api.delete(claims.KIND, kept.own_claim)
        kept.note("tidied", is_safe)


def keep_claim(api: Api, kept: Kept) -> None:
    """Prepare the claim to outlast its Job. The pod that reads it runs the job's image, and so needs its login."""
    if kept.claim and (claim := api.get(claims.KIND, kept.claim)):
        # Up to record format 2, the Job owned the claim.
        if kept.own_claim and claim["metadata"].get("ownerReferences"):
            api.patch(claims.KIND, kept.own_claim, {"metadata": {"ownerReferences": None}})
        if kept.job.pod.pull_login and api.get("secrets", f"{kept.name}-pull"):
            api.patch("secrets", f"{kept.name}-pull", {"metadata": {"ownerReferences": objects.owned_by(claim)}})


def _archive(api: Api, kept: Kept, folder: str, asked: bool) -> Iterator[bytes]:
    phase = claims.phase(api, kept.claim or "")
    if phase == "Lost":
        raise GpuyardError(f"The claim {kept.claim}, which held the results of {kept.job.name}, is gone.")
    # No pod has had a claim that was never bound.
    if phase == "Bound":
        chunks = Fetch(api, kept.record, kept.job, folder, _ASKED_S if asked else _UNASKED_S).as_tar()
        yield from chunks if asked else _only_small(chunks)


def _only_small(chunks: Generator[bytes, None, None]) -> Iterator[bytes]:
    size = 0
    with contextlib.closing(chunks):
        for chunk in chunks:
            if not is_small((size := size + len(chunk)) >> 10):
                raise GpuyardError("It is too large to fetch unasked.")
            yield chunk


def _flush(folder: Path) -> None:
    """The claim goes next, and a crash of this machine must not take the only copy."""
    with logs.writing(folder):
        for path in (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()):
            with open(path, "rb") as file:
                os.fsync(file.fileno())
