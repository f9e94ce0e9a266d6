"""Private action of the role pipeline: validate on the Ansible machine, and run through the task's host."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import TaskVars

from gpuyard.actions.base import LoggingAction, refuse_root
from gpuyard.client.client import Client
from gpuyard.core import units
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.formats.pipelines.run import report, runner
from gpuyard.formats.pipelines.run.ledger import Ledger
from gpuyard.formats.pipelines.run.options import MODELHUB, Options, backends, taking
from gpuyard.target.transports.connection import Connection

_PREFIX = "gpuyard_pipeline_"
_FILES = ("pod_patch", "pyproject", "ca_file")


class ActionModule(LoggingAction):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        given = self.variables("pipeline", task_vars)
        file, image = Path(given.pop("file") or "pipeline.yaml"), given.pop("image")
        options = self._options(given)
        pipeline = runner.validated(file, image)
        dry_run = bool(self._task.check_mode)
        if options.target.backend != MODELHUB:
            return self._run(pipeline, options, dry_run)
        answer = runner.on_modelhub(pipeline, options, dry_run)
        self.show(json.dumps(answer, indent=2))
        return {"changed": not dry_run, "passed": True, "report": answer, "summary": ""}

    def _options(self, given: Mapping[str, Any]) -> Options:
        """Each variable is the option of the same name."""
        backend = (given["backend"] or backends()[0]).lower()
        values = {name: Path(value) if name in _FILES else value for name, value in given.items() if value}
        values |= {"backend": backend, "time": _seconds(given["time"]), "resume": _resume(given["resume"])}
        # Other backends are reached from the Ansible machine.
        if backend in taking("host"):
            values["host"] = self.destination(given["user"])
        return Options.read(_PREFIX.__add__, **values | {"wait": given["wait"]})

    def _run(self, pipeline: Pipeline, options: Options, dry_run: bool) -> dict[str, Any]:
        here = not options.target.host and not options.user
        client = Client(transport=None if here else Connection(self))
        starter = runner.Starter(pipeline, options, client)
        if dry_run:
            self.show(text := starter.describe())
            return {"passed": True, "report": {"dry_run": text}, "summary": ""}
        refuse_root(client, options.target, f"{_PREFIX}user")
        record = starter.start()
        if isinstance(record, runner.UpToDate):
            return {"passed": True, "report": record.as_json(), "summary": ""}
        result = {"changed": True, "passed": True, "report": {"id": record.id}, "summary": ""}
        self.show(f"Started run {record.id}. See: gpuyard status {record.id}")
        if options.wait is False:
            return result
        status = report.follow(client, record, None)
        ledger = Ledger.of(record)
        stages = report.as_json(ledger, record.id, status.tasks)
        data = {"id": record.id, "state": str(status.state), "stages": stages}
        lines = map(report.state_line, report.stages(ledger, status.tasks))
        summary = "\n".join([*lines, f"For a stage's output: gpuyard logs {record.id} --job STAGE"])
        return {**result, "passed": report.passed(status), "report": data, "summary": summary}


def _seconds(given: Any) -> int | None:
    if given is None:
        return None
    # YAML reads 1:30:00 as 5400, which would then pass for minutes.
    if not isinstance(given, str):
        raise GpuyardError(f'{_PREFIX}time: YAML read this as {given}. Quote it, as in "1:30:00", or write 1h30m.')
    try:
        return units.seconds(given)
    except GpuyardError as error:
        raise GpuyardError(f"{_PREFIX}time: {error}") from None


def _resume(given: Any) -> str | None:
    """Read a run's id, or a switch. With -e NAME=VALUE, a switch arrives as text."""
    word = str(given).lower()
    return None if word in ("none", "", "false", "no") else "" if word in ("true", "yes") else str(given)
