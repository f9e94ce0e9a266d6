"""Bring a folder of a job's claim here, through short-lived pods that mount it."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes import cluster, fetch_pods, output, pods, render
from gpuyard.backends.kubernetes.api import Api, Object, Refused
from gpuyard.core.records import Record
from gpuyard.core.run import Job

_PARTS = 8
# Follows a whole archive. A stream that breaks off between two files would pass for one.
_END = b"gpuyard-end"


class Fetch:
    """`folder` is where the job's pods have mounted it. `patience_s` is how long a pod may take to start."""

    def __init__(self, api: Api, record: Record, job: Job, folder: str, patience_s: int) -> None:
        self._api, self._record, self._job, self._folder, self._patience_s = api, record, job, folder, patience_s
        self._failure = f"Could not fetch the results of {job.name} from the claim {render.output_claim(record, job)}"

    def as_tar(self) -> Generator[bytes, None, None]:
        """`exec` is fast and leaves no copy in the cluster's logs, but not everyone may use it."""
        if not (self._api.may_execute() and (yield from self._by_exec())):
            yield from self._by_logs()

    def _by_exec(self) -> Generator[bytes, None, bool]:
        """Return False, with nothing yielded, if a policy or a proxy refuses."""
        with self._pod(fetch_pods.reader(self._record, self._job, self._folder), render.HELPER) as pod:
            command = fetch_pods.send_command(_END.decode())
            try:
                chunks = self._api.execute(pod["metadata"]["name"], render.HELPER, command)
            except Refused:
                return False
            last = b""
            for chunk in chunks:
                last = (last + chunk[-len(_END) :])[-len(_END) :]
                yield chunk
            if last != _END:
                raise GpuyardError(f"{self._failure}: the stream broke off. Fetch it again.")
        return True

    def _by_logs(self) -> Iterator[bytes]:
        """Each pod brings as much as its containers' logs hold."""
        offset, parts = 0, 1
        while True:
            for content in self._printed(offset, parts):
                offset += len(content)
                yield content
                if len(content) < render.OUTPUT_LIMIT:
                    return
            parts = _PARTS

    def _printed(self, offset: int, parts: int) -> list[bytes]:
        with self._pod(fetch_pods.printer(self._record, self._job, self._folder, offset, parts)) as pod:
            if pod["status"]["phase"] != "Succeeded":
                raise GpuyardError(f"{self._failure}: {pods.how_ended(pod, 'pack')[2] or 'its pod failed'}.")
            contents = []
            for part in range(parts):
                printed = output.parse(b"".join(self._api.log(pod["metadata"]["name"], f"part-{part}")))
                if printed.content is None or printed.problem:
                    raise GpuyardError(f"{self._failure}: {printed.problem}. Fetch again, or mount the claim in a pod.")
                contents.append(printed.content)
                if len(printed.content) < render.OUTPUT_LIMIT:
                    break
            return contents

    @contextlib.contextmanager
    def _pod(self, template: Object, running: str = "") -> Iterator[Object]:
        """Give a new pod once it has ended, or once its container `running` runs."""
        api, name = self._api, f"{render.name_of(self._record, self._job)}-f{os.urandom(2).hex()}"
        deadline = time.monotonic() + self._patience_s
        try:
            made = api.create(fetch_pods.helper_job(self._record, self._job, name, template))
            while not (found := api.find("pods", f"job-name={name}")) or not (
                pods.has_ended(found[0]) or pods.has_started(found[0], running)
            ):
                if time.monotonic() > deadline:
                    why = cluster.last_warning(api, (*found, made)[0]) or (found and pods.why_waiting(found[0]))
                    why = why or "no pod was made"
                    raise GpuyardError(f"{self._failure} within {self._patience_s} s: {why}. Fetch it again.")
                time.sleep(0.3)
            yield found[0]
        finally:
            with contextlib.suppress(GpuyardError):
                api.delete("jobs", name)
