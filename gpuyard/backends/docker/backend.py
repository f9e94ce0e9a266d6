"""Each task is a container, which the run's driver starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuyard.backends.docker import checks, render
from gpuyard.backends.one_machine import OneMachine
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import Run
from gpuyard.target.work_folder import checked


class Docker(OneMachine):
    _machine_command = "engine"

    def faults(self, run: Run, work: str) -> Sequence[str]:
        return list(checks.faults(run, work))

    def render(self, record: Record, images: Mapping[str, str]) -> Request:
        return render.render(record, self._finder)

    def interactive(self, record: Record, request: Request, secrets: Mapping[str, str]) -> list[str]:
        """Put the files in place, and return the command that runs the job on the target's terminal."""
        self.submit(record, replace(request, script=render.preparation(record, self._finder)), secrets)
        return ["sh", "-c", f'{self._finder}\nexec "$_python" -IS "$0/driver.pyz" interactive "$0"', record.work]

    def has_leftovers(self, record: Record) -> bool:
        listed = self._transport.execute(f"docker ps --quiet --filter=label=gpuyard.run={record.id}")
        return bool(checked(listed, f"see whether run {record.id} is still active").strip())

    def _leftovers_script(self, record: Record) -> str:
        return f"""
            _left=$(docker ps --all --quiet --filter=label=gpuyard.run={record.id}) || exit
            [ -z "$_left" ] || docker rm --force --volumes $_left"""
