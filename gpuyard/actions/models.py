"""Private action of the role models: build on the Ansible machine, and run through the task's host."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.base import TaskVars

from gpuyard.actions.base import LoggingAction, refuse_root
from gpuyard.client.client import Client
from gpuyard.core.run import Target
from gpuyard.formats.models.build import manifest as manifests
from gpuyard.formats.models.build.options import BuildOptions
from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.discovery import discover
from gpuyard.formats.models.results import compare
from gpuyard.formats.models.run import collect
from gpuyard.formats.models.run.options import RunOptions, check_backend
from gpuyard.formats.models.run.runner import Starter
from gpuyard.target.transports.connection import Connection

_PREFIX = "gpuyard_models_"


class ActionModule(LoggingAction):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        given = self.variables("models", task_vars)
        if not given["tags"] and not given["manifest"]:
            raise GpuyardError(
                f"Choose the models with {_PREFIX}tags, or name a build's manifest in {_PREFIX}manifest."
            )
        if given["baseline"] and given["wait"] is False:
            raise GpuyardError(f"{_PREFIX}baseline needs the results, so {_PREFIX}wait cannot be false.")
        for name in ("timeout", "tolerance"):
            if (given[name] or 0) < 0:
                raise GpuyardError(f"{_PREFIX}{name} is {given[name]}. Give 0 or more, or leave it out.")
        root = Path(given["project"] or discover.project_root()).resolve()
        if not root.is_dir():
            raise GpuyardError(f"{_PREFIX}project: the Ansible machine has no folder {root}.")
        with contextlib.chdir(root):
            return self._run(root, given)

    def _run(self, root: Path, given: Mapping[str, Any]) -> dict[str, Any]:
        options = _options(root, given)
        manifest = manifests.read(options.manifest_file) if options.manifest_file else None
        inline = json.dumps(given["context"]) if given["context"] else None
        context = read_context(inline, _path(given["context_file"]), saved=manifest.context if manifest else None)
        baseline = compare.read_rows(Path(given["baseline"])) if given["baseline"] else None
        backend = (given["backend"] or context.target).lower()
        check_backend(backend, context.target, f"{_PREFIX}backend")
        on_k8s = context.target == "k8s"
        for name in ("host", "user") if on_k8s else ():
            if given[name]:
                self.warn(f"{_PREFIX}{name} has no effect: the Ansible machine reaches Kubernetes by its kubeconfig.")
        here = on_k8s or (self._connection.transport == "local" and not given["user"])
        client = Client(transport=None if here else Connection(self))
        target = Target(backend, None if on_k8s else self.destination(given["user"]), given["folder"])
        dry_run = bool(self._task.check_mode)
        if not dry_run:
            refuse_root(client, target, f"{_PREFIX}user")
        starter = Starter(options, context, manifest, client, target, dry_run)
        starter.check()
        if dry_run:
            text, ledger = starter.describe()
            self.show(text)
            return {"passed": not ledger.build_failed, "summary": "A model could not be built."}
        started = starter.start()
        if started.record:
            self.show(f"Started run {started.record.id}. To attach again: gpuyard model results {started.record.id}")
        if started.record and given["wait"] is not False:
            outcome = collect.collect(client, started.record)
        else:
            outcome = collect.without_jobs(started.ledger, started.record)
        if baseline is not None:
            directions = compare.Directions(
                lower_is_better=given["lower_is_better"] or (), higher_is_better=given["higher_is_better"] or ()
            )
            tolerance = compare.TOLERANCE if given["tolerance"] is None else given["tolerance"]
            outcome = outcome.compared(baseline, tolerance, directions)
        self.show(outcome.table())
        return {"changed": True, "passed": outcome.passed, "report": outcome.as_json(), "summary": outcome.table()}


def _path(text: str | None) -> Path | None:
    return Path(text) if text else None


def _options(root: Path, given: Mapping[str, Any]) -> RunOptions:
    return RunOptions(
        root,
        tags=tuple(given["tags"] or ()),
        manifest_file=_path(given["manifest"]),
        build=BuildOptions(
            registry=given["registry"] or None,
            clean_cache=bool(given["clean_docker_cache"]),
            context_file=_path(given["context_file"]),
        ),
        output=Path(given["output"] or "perf.csv"),
        timeout_s=given["timeout"],
        data_config=_path(given["data_config"]),
        tools_config=_path(given["tools_config"]),
        keep_model_dir=bool(given["keep_model_dir"]),
    )
