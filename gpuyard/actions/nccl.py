"""Private action: one step of the role nccl, on a host that can submit jobs."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import TaskVars
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated

from gpuyard.actions.base import LoggingAction, misspellings
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.formats.nccl import variables
from gpuyard.formats.nccl.report import as_html, as_json, as_table
from gpuyard.formats.nccl.run import runner
from gpuyard.formats.nccl.run.build import build, describe_build
from gpuyard.formats.nccl.run.waiting import Cluster
from gpuyard.target.transports.connection import Connection


class ActionModule(LoggingAction):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        named = self.templated("nccl", task_vars)
        variables.check_yaml(named)
        given = validated(named, "nccl")
        user, host = given["gpuyard_nccl_user"], task_vars["inventory_hostname"]
        folder, clusters = given["gpuyard_nccl_folder"], given["gpuyard_nccl_clusters"]
        target = Target(host=self.destination(user), folder=folder, cluster=clusters)
        cluster = Cluster(Client(transport=Connection(self)), target, cancels=False)
        if arguments["step"] == "drain":
            return self._drain(cluster, arguments["reasons"])
        # All of the input is read before a job is spent on a part of it.
        request, expectation = variables.read_request(given), variables.read_expectation(given)
        file = Path(given["gpuyard_nccl_report"]) if given["gpuyard_nccl_report"] else None
        if file and not file.parent.is_dir():
            raise GpuyardError(f"gpuyard_nccl_report: the Ansible machine has no folder {file.parent}. Make it first.")
        if not (user or self._task.check_mode) and cluster.shell("id -u", f"reach {host}") == "0":
            raise GpuyardError(
                f"Ansible logs in to {host} as root. Name an ordinary user, whose home every node sees, in "
                "gpuyard_nccl_user."
            )
        if arguments["step"] == "build":
            return self._build(cluster, given)
        for warning in misspellings(task_vars, variables.PREFIX):
            self.warn(warning)
        if self._task.check_mode:
            self.show(runner.describe_test(cluster, request, expectation))
            return {"to_drain": {}}
        if request.find_bad_node:
            found = runner.find_bad_node(cluster, request, expectation)
            verdict, data, table = found.as_verdict(), found.as_json(), found.as_table()
            to_drain = found.drain_reasons if request.drain else {}
        else:
            verdict = runner.run_test(cluster, request, expectation)
            data, table, to_drain = as_json(verdict), as_table(verdict), {}
        self.show(table)
        if file:
            texts = {".json": lambda: json.dumps(data, indent=2), ".html": lambda: as_html(verdict)}
            _save(file, texts.get(file.suffix.lower(), lambda: table)())
        problems = data["problems"] if request.find_bad_node else verdict.all_problems
        return {"report": data, "to_drain": to_drain, "summary": "\n".join([table.splitlines()[-1], *problems])}

    def _build(self, cluster: Cluster, given: Mapping[str, Any]) -> dict[str, Any]:
        request = variables.read_build(given)
        if self._task.check_mode:
            self.show(describe_build(cluster, request))
            return {}
        result = build(cluster, request)
        return {"changed": result.built, "folder": result.folder}

    def _drain(self, cluster: Cluster, reasons: Mapping[str, str]) -> dict[str, Any]:
        drained, errors = cluster.drain(reasons)
        for node in drained:
            self.show(f"Drained {node}. To undo: scontrol update NodeName={node} State=RESUME")
        return {"changed": bool(drained), "failed": bool(errors), "msg": "\n".join(errors)}


def _save(file: Path, text: str) -> None:
    try:
        file.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        raise GpuyardError(f"gpuyard_nccl_report: cannot write {file}: {error.strerror}.") from None
