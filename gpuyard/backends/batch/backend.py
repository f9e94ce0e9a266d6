"""What the backends of batch schedulers have in common: a script in the work folder queues the jobs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.on_host import OnHost
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered, Request
from gpuyard.target import artifacts, work_folder
from gpuyard.target.transports import CommandResult

# What submit.sh exits with if the scheduler did not answer.
_MAYBE_QUEUED = 75


class BatchBackend(OnHost, ABC):
    _held_files = "images/*.sqsh"

    @abstractmethod
    def cancel(self, record: Record, jobs: Sequence[str]) -> None: ...

    def _queue(
        self, record: Record, request: Request, secrets: Mapping[str, str]
    ) -> tuple[dict[str, str], CommandResult]:
        """Run submit.sh. Return the id of each job that it has queued, and how it ended."""
        request = replace(request, files={**request.files, **artifacts.programs(record.run)})
        result = work_folder.unpack_and_submit(self._transport, record, request, secrets)
        if result.code in (None, _MAYBE_QUEUED):
            raise NotAnswered(result.complaint)
        return dict(re.findall(r"^(\S+) (\d+)$", result.text, re.MULTILINE)), result

    def _withdraw(self, record: Record, ids: Mapping[str, str]) -> None:
        """Cancel the jobs that were queued before another was refused."""
        try:
            if ids:
                self.cancel(record, list(ids))
        except GpuyardError as error:
            # Any other error would be recorded as the run's end, although some of its jobs are queued.
            raise NotAnswered(f"a part of the run was refused, and the rest could not be withdrawn. {error}") from None
