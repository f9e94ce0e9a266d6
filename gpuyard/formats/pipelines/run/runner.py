"""Start a pipeline, or what is left of one. The command and the playbook both go through this."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import capabilities
from gpuyard.client.client import Client
from gpuyard.client.targets import filled_in
from gpuyard.core.records import Record
from gpuyard.core.run import Run
from gpuyard.core.status import State
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.formats.pipelines.read import reader, report
from gpuyard.formats.pipelines.run import blobs, resume
from gpuyard.formats.pipelines.run.as_run import Mapper
from gpuyard.formats.pipelines.run.image import Placed, as_named, place
from gpuyard.formats.pipelines.run.ledger import KIND, Ledger, entry_for
from gpuyard.formats.pipelines.run.options import NEEDS, Options
from gpuyard.formats.pipelines.run.report import as_json, some
from gpuyard.formats.pipelines.run.resume import Earlier
from gpuyard.log import logger

# One file serves Kubernetes and a laptop, so these only warn where they cannot be honoured.
_HINTS = ("placement.selector", "resources.memory_mib", "resources.memory_limit_mib")
# The file's key for each of a Job's fields.
_KEYS = {
    "placement.selector": "node_selector",
    "placement.tolerations": "tolerations",
    "resources.millicpus": "resources.requests.cpu",
    "resources.millicpus_limit": "resources.limits.cpu",
    "resources.memory_mib": "resources.requests.memory",
    "resources.memory_limit_mib": "resources.limits.memory",
    "resources.other_requests": "resources.requests",
    "resources.other_limits": "resources.limits",
    "resources.gpu_resource": "resources (the GPU's vendor)",
    "resources.gpus_per_node": "resources (GPUs)",
    "resources.time_limit_s": "--time",
    "environment": "params",
    "secrets": "params",
    "inputs": "artifacts.inputs",
    "outputs": "artifacts.outputs",
    "blobs": "blob_storage_config",
    "as_image_user": "image",
}


class Invalid(GpuyardError):
    def __init__(self, checked: reader.Checked) -> None:
        super().__init__(report.as_text(checked))
        self.checked = checked


def validated(file: Path, image: str | None) -> Pipeline:
    """Return the checked pipeline, or raise Invalid. `image` takes the place of the file's."""
    checked = reader.check(file)
    if not checked.pipeline:
        raise Invalid(checked)
    for finding in checked.warnings:
        place = f"{file}:{finding.line}" if finding.line else file
        logger.warning(f"{place}: {finding.message.removeprefix(f'{file}: ')}")
    return (
        replace(checked.pipeline, image=image, image_is_tag=False, image_is_given=True) if image else checked.pipeline
    )


def on_modelhub(pipeline: Pipeline, options: Options, dry_run: bool) -> dict[str, Any]:
    from gpuyard.formats.pipelines.modelhub import runner

    tls, timeout_s = options.ca_file or not options.insecure, options.request_timeout or 30
    return runner.start(pipeline, os.environ, dry_run, tls, timeout_s, options.pyproject)


@dataclass(frozen=True)
class UpToDate:
    """A resume has found nothing to run."""

    # The run that it went on from.
    id: str
    ledger: Ledger

    def as_json(self) -> dict[str, Any]:
        return {"id": self.id, "state": "succeeded", "up_to_date": True, "stages": as_json(self.ledger, self.id, ())}


class Starter:
    def __init__(self, pipeline: Pipeline, options: Options, client: Client) -> None:
        target = filled_in(options.target, client.settings)
        if not (backend := capabilities(target.backend)).containers:
            if pipeline.image_is_given:
                raise GpuyardError(
                    f"{backend.title} runs no containers. Leave out the image, or choose another backend."
                )
            logger.warning(
                f"{backend.title} runs no containers, so the image {pipeline.image} is not used. Each stage runs in a "
                f"copy of {os.path.abspath(pipeline.file.parent)}, with the programs that the machine has."
            )
            pipeline = replace(pipeline, image="")
        elif pipeline.image_is_tag and not {"/", ":"} & set(pipeline.image):
            raise GpuyardError(
                f'image_tag is "{pipeline.image}", and only ModelHub knows the rest of that name. '
                "Write the image's full name under `image`, or give it with --image."
            )
        for key, value in {
            "dataset_id": pipeline.dataset_id,
            "pyproject": options.pyproject or pipeline.pyproject,
        }.items():
            if value:
                logger.warning(f"{key} has no effect on {target.backend}, since only ModelHub uses it.")
        self._pipeline, self._resume, self._client, self._target = pipeline, options.resume, client, target
        self._mapper = Mapper(pipeline, os.environ, options.everywhere)
        self._entries = {stage.name: entry_for(pipeline, stage, self._mapper) for stage in pipeline.stages}

    def describe(self) -> str:
        """The dry run. Only to resume does it ask the target, and it changes nothing there."""
        earlier = self._earlier()
        image = as_named(self._pipeline, self._client, self._target)
        if earlier and image.name and earlier.ledger.image == self._pipeline.image:
            logger.info("Assumed: the image's name stands for the image that it stood for in the earlier run.")
            image = replace(image, id=earlier.ledger.image_id)
        run = self._run(image, earlier, self._containers() if earlier else {})
        if not run.jobs:
            return "# Nothing would be submitted.\n"
        warnings: list[tuple[str, str, str]] = []
        text = self._client.dry_run(run, self._target, self._mapper.secrets, lambda *each: warnings.append(each))
        self._warn(warnings)
        return text

    def start(self) -> Record | UpToDate:
        pipeline, client, target = self._pipeline, self._client, self._client.resolved(self._target)
        with resume.turn(pipeline.name, target, self._resume is not None):
            earlier = self._earlier()
            # What the backend refuses is said before an image is fetched, which may take long.
            named = as_named(pipeline, client, target)
            whole = self._run(named, None, {})
            self._warn(client.prepare(whole, target, ask=True)[1].warnings)
            image = place(named, client, target)
            run = self._run(image, earlier, self._containers())
            if earlier and not run.jobs:
                kept = {name: earlier.ledger.stages[name] for name in self._entries}
                return UpToDate(earlier.id, replace(earlier.ledger, stages=kept))
            return client.submit(run, target, self._mapper.secrets, lambda *_: None)

    def _earlier(self) -> Earlier | None:
        if self._resume is None:
            return None
        return resume.find(self._client, self._pipeline.name, self._client.resolved(self._target), self._resume)

    def _containers(self) -> dict[str, int]:
        return blobs.present(self._pipeline, self._mapper, os.environ)

    def _run(self, image: Placed, earlier: Earlier | None, containers: dict[str, int]) -> Run:
        pipeline, kept = self._pipeline, {}
        ledger = Ledger(pipeline.image, image.id, self._entries, containers)
        if earlier:
            why = resume.reasons(pipeline, self._mapper, ledger, earlier, set(self._gone(earlier)))
            kept = {name: earlier.ledger.stages[name] for name in self._entries if name not in why}
            ledger = replace(ledger, stages={**self._entries, **kept})
            logger.info(f"Resuming run {earlier.id}." if why else f"Nothing to do: run {earlier.id} is up to date.")
            for name, entry in kept.items() if why else ():
                logger.info(f"  {name} is kept: it succeeded in run {entry.run}")
            for name, words in why.items():
                logger.info(f"  {name} runs: {words}")
        works = {name: entry.work for name, entry in kept.items()}
        stages = (stage for stage in pipeline.stages if stage.name not in kept)
        jobs = (self._mapper.job(stage, image.name, works, image.code) for stage in stages)
        return Run(pipeline.name, tuple(jobs), KIND, ledger.labels, needs=NEEDS.names, hints=_HINTS)

    def _gone(self, earlier: Earlier) -> Iterator[str]:
        wanted: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for name, entry in earlier.ledger.stages.items():
            if earlier.states[name] == State.SUCCEEDED and entry.artifacts:
                wanted[entry.work].update(entry.artifacts)
        for work, artifacts in wanted.items():
            present = self._client.present_artifacts(self._target, work, list(artifacts.values()))
            yield from (name for name, stored in artifacts.items() if stored not in present)

    def _warn(self, warnings: Iterable[tuple[str, str, str]]) -> None:
        """One line for all the stages that a warning is true of."""
        stage_of = {job: stage for stage, job in self._mapper.job_names.items()}
        grouped: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for job, part, words in dict.fromkeys(warnings):
            grouped[_KEYS.get(part, part), words].append(f"'{stage_of.get(job, job)}'")
        for (key, words), names in grouped.items():
            logger.warning(f"{key} of stage{'s' * (len(names) > 1)} {some(names)}: {words}")
