"""Make a run's objects, all or none."""

import contextlib
import gzip
import io
import os
import tarfile
from collections.abc import Mapping
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes import claims, logs, objects, render
from gpuyard.backends.kubernetes.api import Api, Object, Refused
from gpuyard.backends.kubernetes.checks import OBJECT_LIMIT
from gpuyard.backends.kubernetes.local_copy import Kept
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.core.run import Job
from gpuyard.target import work_folder

# The cluster's database holds it, and is everyone's.
CODE_LIMIT = 20 << 20


def submit(api: Api, record: Record, request: Request, secrets: Mapping[str, str]) -> None:
    with logs.writing(Path(record.work)):
        os.makedirs(record.work, mode=0o700, exist_ok=True)
    for path, text in request.files.items():
        logs.write(Path(record.work, path), text)
    jobs = [job for job in record.run.jobs if not Kept(record, job).fact("submitted")]
    planned = [render.manifests(record, job, secrets, _code(record, job)) for job in jobs]
    try:
        # The Job comes first and suspended, so that all else has an owner and no pod waits for it on a GPU.
        due = []
        for job_manifest, *others in planned:
            is_queued = _is_queued(api, job_manifest)
            owner = objects.owned_by(api.create(job_manifest))
            for manifest in others:
                # The claim has to outlive the Job.
                owned = {} if manifest["kind"] == "PersistentVolumeClaim" else {"ownerReferences": owner}
                api.create(manifest | {"metadata": manifest["metadata"] | owned})
            due += [] if is_queued else [job_manifest["metadata"]["name"]]
        for name in due:
            api.patch("jobs", name, {"spec": {"suspend": False}})
    except NotAnswered:
        # The client tries again.
        raise
    except BaseException:
        for job in jobs:
            with contextlib.suppress(GpuyardError):
                api.delete("jobs", render.name_of(record, job))
                if claim := render.own_claim(record, job):
                    api.delete(claims.KIND, claim)
        raise
    for job in jobs:
        # A full disk must not hide that the job is queued.
        with contextlib.suppress(GpuyardError):
            Kept(record, job).note("submitted")


def _is_queued(api: Api, job: Object) -> bool:
    """Whether a queue is to resume the Job. Kueue may take one without its label, and its webhook then suspends it."""
    if objects.QUEUE_LABEL in job["metadata"]["labels"]:
        return True
    trial = {"metadata": job["metadata"] | {"name": f"{job['metadata']['name']}-try"}}
    try:
        return bool(api.try_out(job | trial | {"spec": job["spec"] | {"suspend": False}})["spec"].get("suspend"))
    except Refused:
        # Making the Job will say why.
        return False


class _Limited(io.BytesIO):
    def write(self, data: object) -> int:
        if self.tell() > CODE_LIMIT:
            raise OverflowError
        return super().write(data)  # type: ignore[arg-type]


def _code(record: Record, job: Job) -> list[tuple[str, bytes]]:
    """The snapshot in the work folder, in parts that each fit a Secret. A small one needs no gzip in the image."""
    if not job.code:
        return []
    folder, packed = Path(work_folder.code_folder(record, job.name)), _Limited()
    try:
        with gzip.GzipFile("", "wb", 6, packed, 0) as zipped:
            with tarfile.open(fileobj=zipped, mode="w|", format=tarfile.GNU_FORMAT) as tar:
                # The folder itself is the volume, whose mode the image's user may not set.
                for path in sorted(folder.iterdir()):
                    tar.add(path, path.name)
                if not tar.getmembers():
                    # Some tars refuse an archive of nothing.
                    tar.addfile(tarfile.TarInfo(".gpuyard-empty"))
            is_small = zipped.tell() <= OBJECT_LIMIT
    except OverflowError:
        raise GpuyardError(
            f"The snapshot of {job.code.source} is over {CODE_LIMIT >> 20} MiB when packed, the most that goes into a "
            "pod. Have git ignore its large files, and put those in the image or on a claim. Nothing was queued."
        ) from None
    except OSError as error:
        raise GpuyardError(f"Cannot read {error.filename or folder}: {error.strerror}. Nothing was queued.") from None
    content = packed.getvalue()
    if is_small:
        return [("000", gzip.decompress(content))]
    starts = range(0, len(content), OBJECT_LIMIT)
    return [(f"{number:03}.gz", content[start : start + OBJECT_LIMIT]) for number, start in enumerate(starts)]
