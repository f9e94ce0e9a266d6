"""Private action of the role pipeline: validate on the Ansible machine, and run through the task's host."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import TaskVars
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import (
    misspelt,
    specification,
    validated,
)

from gpuyard.actions.base import LoggingAction
from gpuyard.client.client import Client
from gpuyard.core import units
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.formats.pipelines.run import report as starting_report
from gpuyard.formats.pipelines.run import runner
from gpuyard.formats.pipelines.run.ledger import Ledger
from gpuyard.formats.pipelines.run.options import ON_A_HOST, Options
from gpuyard.target.transports.connection import Connection

_PREFIX = "gpuyard_pipeline_"
_AS_THEY_ARE = (
    *("user", "folder", "partition", "account", "qos"),
    *("namespace", "kubeconfig", "kube_context", "service_account"),
)


class ActionModule(LoggingAction):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        named = {
            name: self._templar.template(task_vars[name]) for name in specification("pipeline") if name in task_vars
        }
        given = {name.removeprefix(_PREFIX): value for name, value in validated(named, "pipeline").items()}
        for warning in misspelt({name: None for name in task_vars if name.startswith(_PREFIX)}):
            self.warn(warning)
        options = self._options(given)
        pipeline = runner.validated(Path(given["file"] or "pipeline.yaml"), given["image"])
        dry_run = bool(self._task.check_mode)
        if options.backend != "modelhub":
            return self._run(pipeline, options, dry_run)
        report = runner.on_modelhub(pipeline, options, dry_run)
        self.say(json.dumps(report, indent=2))
        return {"changed": not dry_run, "passed": True, "report": report, "summary": ""}

    def _options(self, given: Mapping[str, Any]) -> Options:
        backend = (given["backend"] or "docker").lower()
        texts: dict[str, Any] = {name: given[name] or None for name in _AS_THEY_ARE}
        # The other two backends are reached from the Ansible machine.
        through_host = backend in ON_A_HOST
        options = Options(
            backend,
            host=self.destination(given["user"]) if through_host else given["host"],
            time=_seconds(given["time"]),
            secrets=given["secrets"] or (),
            resume=_resume(given["resume"]),
            wait=given["wait"],
            pull_secrets=given["pull_secrets"] or (),
            pod_patch=Path(given["pod_patch"]) if given["pod_patch"] else None,
            pyproject=Path(given["pyproject"]) if given["pyproject"] else None,
            ca_file=Path(given["ca_file"]) if given["ca_file"] else None,
            **texts,
        )
        options.check(lambda name: _PREFIX + name)
        return options

    def _run(self, pipeline: Pipeline, options: Options, dry_run: bool) -> dict[str, Any]:
        here = not options.host and not options.user
        client = Client(transport=None if here else Connection(self))
        starter = runner.Starter(pipeline, options, client)
        if dry_run:
            self.say(text := starter.describe())
            return {"passed": True, "report": {"dry_run": text}, "summary": ""}
        if options.backend == "slurm" and client.transport(options.target).execute("id -u").text.strip() == "0":
            raise GpuyardError(f"Jobs would run as root. Name a user, whose home every node sees, in {_PREFIX}user.")
        record = starter.start()
        if isinstance(record, runner.UpToDate):
            return {"passed": True, "report": record.as_json(), "summary": ""}
        result = {"changed": True, "passed": True, "report": {"id": record.id}, "summary": ""}
        self.say(f"Started run {record.id}. See: gpuyard status {record.id}")
        if options.wait is False:
            return result
        status = starting_report.follow(client, record, None)
        ledger = Ledger.of(record)
        stages = starting_report.as_json(ledger, record.id, status.tasks)
        report = {"id": record.id, "state": str(status.state), "stages": stages}
        lines = map(starting_report.state_line, starting_report.stages(ledger, status.tasks))
        summary = "\n".join([*lines, f"For a stage's output: gpuyard logs {record.id} --job STAGE"])
        return {**result, "passed": starting_report.passed(status), "report": report, "summary": summary}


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
    """With -e NAME=VALUE, a switch arrives as text."""
    word = str(given).lower()
    return None if word in ("none", "", "false", "no") else "" if word in ("true", "yes") else str(given)
