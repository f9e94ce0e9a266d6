"""Take models from their description to one queued run: check, build, put everything on the target, submit."""

import functools
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Images, capabilities
from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.validate import job_name
from gpuyard.formats.models.build import builder
from gpuyard.formats.models.build import manifest as manifests
from gpuyard.formats.models.build.manifest import Manifest
from gpuyard.formats.models.context.machine import machine_for
from gpuyard.formats.models.context.merge import Context
from gpuyard.formats.models.credentials import read_credentials
from gpuyard.formats.models.data import in_pod, staging
from gpuyard.formats.models.data.checkout import check_out
from gpuyard.formats.models.data.sources import Sources, read_sources
from gpuyard.formats.models.discovery import discover
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.formats.models.results import perf_csv, verdict
from gpuyard.formats.models.run import k8s
from gpuyard.formats.models.run.image import image_for, is_for
from gpuyard.formats.models.run.job import Placed, Planned, as_job, results_folder
from gpuyard.formats.models.run.ledger import KIND, Entry, Ledger
from gpuyard.formats.models.run.options import NEEDS, RunOptions, block_of
from gpuyard.formats.models.run.script import file_name
from gpuyard.log import logger
from gpuyard.target.transports import Local

_ASSUMED_GPUS = 8
# For checking a job before its image exists.
_STAND_IN_IMAGES = {Images.FILE: "/image.sqsh", Images.NONE: ""}


@dataclass(frozen=True)
class Started:
    ledger: Ledger
    # None if no model got as far as a job.
    record: Record | None


class Starter:
    """The constructor and `check` raise for bad input. Later, what fails for one model leaves the others to run."""

    def __init__(
        self,
        options: RunOptions,
        context: Context,
        manifest: Manifest | None,
        client: Client,
        target: Target,
        dry_run: bool = False,
    ) -> None:
        common = context.settings(None, Machine())
        backend = target.backend if block_of(target.backend) == context.target else context.target
        target, self._declared = replace(target, backend=backend), capabilities(backend)
        self._target = replace(target, folder=target.folder or common.slurm.shared_workspace)
        if context.target == "k8s":
            if target.host:
                logger.warning(f"the host {target.host} has no effect: Kubernetes is reached through its kubeconfig.")
            self._target = k8s.target_for(common.k8s, target)
        self._given_target = target
        self._options, self._context, self._manifest, self._client = options, context, manifest, client
        self._dry_run = dry_run
        self._credentials = read_credentials(options.root)
        logins = (*self._credentials.entries.values(), *self._credentials.nodes)
        keys = [options.root / os.path.expanduser(each["ssh_key_file"]) for each in logins if each.get("ssh_key_file")]
        self._options = replace(options, own_files=(*options.own_files, *keys))
        if self._on_k8s and options.keep_model_dir:
            logger.warning("--keep-model-dir and --keep-alive keep nothing of a pod. Write to $GPUYARD_OUTPUT instead.")
        self._secrets: dict[str, str] = {}
        self._notes: list[str] = []
        self.machine = machine_for(context, client, self._target, dry_run)
        self.models = self._chosen()

    def check(self) -> None:
        """Find what is wrong with any model's settings before an image is built or a GPU is taken."""
        faults = []
        for model in self._runnable():
            try:
                planned = self._planned(Built(model, "image"), assume_gpus=True)
                self._sources(planned)
                self._require_one_cluster(planned)
                self._require_vendor(planned)
                job = self._job(planned, "model", Placed(_STAND_IN_IMAGES.get(self._declared.images, "image")))
                self._client.prepare(Run("model", (job,), needs=NEEDS.names), self._target, ask=False)
            except GpuyardError as error:
                faults += [(model.name, line) for line in str(error).splitlines()]
        self._secrets.clear()
        if faults:
            by_fault: dict[str, list[str]] = {}
            for name, fault in faults:
                by_fault.setdefault(fault, []).append(name)
            raise GpuyardError("\n".join(f"{_some(names)}: {fault}" for fault, names in by_fault.items()))
        if not self._dry_run:
            self._client.resolved(self._target)
            perf_csv.check(self._options.output)

    def describe(self) -> tuple[str, Ledger]:
        """Return the text of a dry run."""
        manifest = self._built()
        run, ledger = self._run(manifest)
        # Manifests stay YAML.
        commands = ["# " + each.replace("\n", "\n# ") if self._on_k8s else each for each in manifest.commands]
        lines = ["# First, in the project's folder:", *commands] if commands else []
        lines += [f"# {note}" for note in dict.fromkeys(self._notes)]
        lines += [f"# {columns['model']} would not run: {' '.join(why.split())}" for columns, _, why in ledger.others]
        return "\n".join([*lines, self._client.dry_run(run, self._target) if run.jobs else ""]), ledger

    def start(self) -> Started:
        run, ledger = self._run(self._built())
        try:
            return Started(ledger, self._client.submit(run, self._target, self._secrets) if run.jobs else None)
        except GpuyardError as error:
            raise GpuyardError(f"No model was started. {error}") from None

    @property
    def _on_k8s(self) -> bool:
        return self._context.target == "k8s"

    def _require_one_cluster(self, planned: Planned) -> None:
        if self._on_k8s and k8s.target_for(planned.settings.k8s, self._given_target) != self._target:
            raise GpuyardError("k8s.namespace and k8s.kubeconfig hold for a whole run. Give them in the context.")

    def _require_vendor(self, planned: Planned) -> None:
        if self.machine.mixed and planned.gpus_per_node and not planned.settings.k8s.gpu_resource:
            raise GpuyardError(
                'The nodes have GPUs of both AMD and NVIDIA. Choose with "gpu_vendor" or k8s.node_selector in the '
                "context."
            )

    def _chosen(self) -> list[Model]:
        tags = self._options.tags
        if not self._manifest:
            return discover.select(discover.discover(self._options.root), tags)
        listed = [*(built.model for built in self._manifest.built), *(model for model, _ in self._manifest.failed)]
        if not listed:
            raise GpuyardError(f"{self._options.manifest_file}: lists no image. Build with `gpuyard model build`.")
        models = list({(model.name, model.more_args): model for model in listed}.values())
        try:
            return discover.select(models, tags) if tags else models
        except GpuyardError as error:
            raise GpuyardError(f"{self._options.manifest_file}: {error}") from None

    def _runnable(self) -> list[Model]:
        return [model for model in self.models if self._options.run_deprecated or not model.deprecated]

    def _built(self) -> Manifest:
        options, models = self._options, self._runnable()
        if not self._declared.containers:
            logger.warning(
                f"{self._declared.title} runs no containers, so no image is built, pushed or used. The scripts run as "
                "you, in a copy of the project, with the programs that the machine has."
            )
            return Manifest([Built(model, "") for model in models])
        # An image that the context names now takes the place of the manifest's.
        if self._manifest and self._context.given.get("MAD_CONTAINER_IMAGE") == self._manifest.context.get(
            "MAD_CONTAINER_IMAGE"
        ):
            return _only(self._manifest, models)
        manifest = builder.build(
            options.root, models, self._context, self.machine, options.build, self._credentials, self._dry_run
        )
        if not self._dry_run and not self._manifest:
            replaces = options.manifest_output.exists()
            manifests.write(manifest, options.manifest_output)
            if replaces:
                logger.info(
                    f"{options.manifest_output} now lists only this run's models: {_some([m.name for m in models])}"
                )
        return manifest

    def _run(self, manifest: Manifest) -> tuple[Run, Ledger]:
        outcomes = [
            verdict.skipped(self._columns(model), "it is deprecated; --ignore-deprecated runs it")
            for model in self.models
            if model not in self._runnable()
        ]
        outcomes += [verdict.failed(self._columns(model), f"not built: {why}") for model, why in manifest.failed]
        fitting = [built for built in manifest.built if is_for(built, self.machine)]
        for model in (built.model for built in manifest.built if all(built.model != each.model for each in fitting)):
            outcomes.append(verdict.failed(self._columns(model), f"no image is for {self.machine.architecture}"))
        jobs: dict[str, Job] = {}
        entries = {}
        for built in fitting:
            planned, name = self._planned(built, self._dry_run), _unused(job_name(built.model.name), jobs)
            try:
                if reason := self._skip_reason(planned):
                    outcomes.append(verdict.skipped(planned.columns(), reason))
                    continue
                self._require(planned)
                placed = self._place(planned)
                jobs[name], entries[name] = self._job(planned, name, placed), _entry(planned, placed)
            except GpuyardError as error:
                logger.error(f"{built.model.name}: {error}")
                outcomes.append(verdict.failed(planned.columns(), " ".join(str(error).split())))
        others = tuple((each.columns, each.status, each.reason) for each in outcomes)
        ledger = Ledger(os.path.abspath(self._options.output), entries, others, bool(manifest.failed))
        name = ",".join(self._options.tags) or _some([model.name for model in self.models])
        # On one machine, models that ran side by side would spoil each other's figures.
        return Run(name, tuple(jobs.values()), KIND, ledger.as_labels(), at_once=1, needs=NEEDS.names), ledger

    def _planned(self, built: Built, assume_gpus: bool) -> Planned:
        machine, settings = self.machine, self._context.settings(built.model, self.machine)
        if assume_gpus and settings.gpus_per_node == -1 and not (machine.gpus or settings.docker_gpus):
            machine = replace(machine, gpus=_ASSUMED_GPUS)
            # A pod's requests follow from its GPUs.
            settings = self._context.settings(built.model, machine) if self._on_k8s else settings
            self._notes.append(f'Assumed: "all GPUs" are {_ASSUMED_GPUS} on each node.')
        return Planned(built, settings, machine, self._options)

    def _columns(self, model: Model) -> dict[str, str]:
        return self._planned(Built(model, ""), assume_gpus=False).columns()

    def _skip_reason(self, planned: Planned) -> str:
        """Return why skip_gpu_arch skips the model, or "". Where the nodes differ, the job itself decides."""
        named = {name.lower() for name in planned.model.skip_gpu_arch}
        skip = (
            self._options.skip_gpu_arch
            and planned.settings.gpus_per_node
            and self.machine.architecture.lower() in named
        )
        return f"skip_gpu_arch names {self.machine.architecture}" if skip else ""

    def _require(self, planned: Planned) -> None:
        """Raise for a model that cannot run, since the target would refuse the whole run for one job."""
        if missing := planned.missing_files():
            fault = f"{self._options.root} has no {', '.join(missing)}."
            if not self._dry_run:
                raise GpuyardError(fault)
            logger.warning(f"{planned.model.name}: {fault} A real run fails here.")
        wanted, nodes = planned.gpus_per_node, planned.settings.nodes
        # Kubernetes may add nodes for a pod that waits, and says why it does.
        if self._dry_run or not wanted or self._on_k8s:
            return
        fitting = sum(count >= wanted for count in self._gpu_counts)
        advice = 'Ask for fewer in the context; "n_gpus": 0 is for CPUs.'
        if not fitting:
            most = max(self._gpu_counts, default=0)
            raise GpuyardError(f"GPUs: it needs {wanted} in one machine, and the target has at most {most}. {advice}")
        if fitting < nodes:
            raise GpuyardError(f"It needs {nodes} nodes, and the target has {fitting} with enough GPUs. {advice}")

    @functools.cached_property
    def _gpu_counts(self) -> list[int]:
        return [node.gpus for node in self._client.nodes(self._target)]

    def _sources(self, planned: Planned) -> Sources:
        usual = self._options.root / "data.json"
        file = self._options.data_config or (usual if planned.model.data and usual.exists() else None)
        return read_sources(file, planned.settings.data)

    def _place_in_pods(self, planned: Planned) -> Placed:
        settings, credentials, dry_run = planned.settings, self._credentials, self._dry_run
        image = k8s.image_for(planned.built, settings.k8s, credentials, dry_run)
        staged, steps, secrets = in_pod.stage(
            planned.model, self._sources(planned), settings, self._options.root, credentials, dry_run
        )
        self._notes += staged.notes
        return Placed(
            image.name,
            staged,
            in_pod=steps,
            image_only_here=image.only_here,
            pull_login=self._send("GPUYARD_PULL_LOGIN", image.login) if image.login else None,
            secrets={name: self._send(name, value) for name, value in secrets.items()},
        )

    def _place(self, planned: Planned) -> Placed:
        if self._on_k8s:
            return self._place_in_pods(planned)
        client, target, model, dry_run = self._client, self._target, planned.model, self._dry_run
        transport, folder = client.transport(target), client.folder(target, ask=not dry_run)
        modules = planned.settings.slurm.modules
        image = self._declared.containers and image_for(
            planned.built, client, target, self._credentials, self._notes, dry_run, modules
        )
        checkout = check_out(model, self._credentials, transport, folder, dry_run) if model.url else None
        sources, root, mirror = self._sources(planned), self._options.root, planned.settings.mirror
        staged = staging.stage(model.data, sources, root, mirror, self._credentials, transport, folder, dry_run)
        self._notes += staged.notes
        return Placed(image or "", staged, checkout.path if checkout else "", checkout.commit if checkout else "")

    def _job(self, planned: Planned, name: str, placed: Placed) -> Job:
        settings = planned.settings
        own = {key: value for key, value in settings.environment.items() if key in settings.secrets}
        secrets = {**self._credentials.model_secrets(planned.model), **own}
        travelling = {key: self._send(key, value) for key, value in secrets.items()}
        local = not self._on_k8s and isinstance(self._client.transport(self._target), Local)
        return as_job(planned, name, placed, travelling, local)

    def _send(self, name: str, value: str) -> str:
        """Return the name under which a secret travels. A run has one value for each, and two models may not agree."""
        sent = name if self._secrets.get(name, value) == value else f"{name}_{len(self._secrets)}"
        self._secrets[sent] = value
        return sent


def _entry(planned: Planned, placed: Placed) -> Entry:
    settings, model = planned.settings, planned.model
    dockerfile = posixpath.basename(planned.built.dockerfile).removesuffix(".Dockerfile")
    return Entry(
        planned.columns(placed),
        str(Path(results_folder(settings)).absolute()),
        f"{file_name('_'.join(filter(None, [model.name, dockerfile])))}.run.live.log",
        posixpath.basename(model.multiple_results.strip()),
        not planned.serves,
        settings.log_rules,
        tuple(use.name for use in settings.tools),
        planned.options.keep_model_dir,
        settings.slurm.results_dir or "",
        placed.data.private,
    )


def _only(manifest: Manifest, models: Sequence[Model]) -> Manifest:
    """Cut the manifest down to `models`, to which a tag may have added arguments."""

    def chosen(listed: Model) -> list[Model]:
        exact = [model for model in models if model == listed]
        return exact or [model for model in models if model.name == listed.name and not listed.more_args]

    built = [replace(each, model=model) for each in manifest.built for model in chosen(each.model)]
    return replace(manifest, built=built, failed=[(m, why) for model, why in manifest.failed for m in chosen(model)])


def _unused(name: str, taken: Mapping[str, object]) -> str:
    candidates = (f"{name[:56]}-{number}" for number in range(2, len(taken) + 3))
    return name if name not in taken else next(each for each in candidates if each not in taken)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
