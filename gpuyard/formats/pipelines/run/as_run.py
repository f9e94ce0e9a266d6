"""A Pipeline's stages as Jobs. Pure."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import (
    VARIABLES as BLOB_VARIABLES,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import access_for

from gpuyard.core.run import Blob, Code, Job, Placement, Pod
from gpuyard.core.secrets.blobs import blob_secrets
from gpuyard.core.secrets.names import is_secret
from gpuyard.core.validate import job_name
from gpuyard.formats.pipelines.pipeline import Pipeline, Stage

_SHARED = ("MODELHUB_BASE_URL", "MODELHUB_CLIENT_ID")
_SHARED_SECRET = "MODELHUB_CLIENT_SECRET"


@dataclass(frozen=True)
class Everywhere:
    """What each stage gets, whatever the file says."""

    placement: Placement = Placement()  # noqa: RUF009
    time_limit_s: int | None = None
    pod: Pod = Pod()  # noqa: RUF009
    # Variables of the submitting process.
    secrets: tuple[str, ...] = ()


def valid_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a valid job name. No two differ only in case, since they name folders."""
    given, taken = {}, set()
    for name in sorted(dict.fromkeys(names), key=lambda name: job_name(name) != name):
        valid, salt = job_name(name), 0
        while valid.lower() in taken:
            valid = f"{job_name(name)[:54]}-{hashlib.sha256(ascii((name, salt)).encode()).hexdigest()[:8]}"
            salt += 1
        taken.add(valid.lower())
        given[name] = valid
    return given


class Mapper:
    def __init__(self, pipeline: Pipeline, environ: Mapping[str, str], everywhere: Everywhere) -> None:
        if unset := [name for name in everywhere.secrets if name not in environ]:
            raise GpuyardError(f"The secret {', '.join(unset)} is not set. Export it in this shell, and try again.")
        self._environ, self._everywhere = environ, everywhere
        self._shared = {name: environ[name] for name in (*_SHARED, _SHARED_SECRET) if environ.get(name)}
        self._shared["MLFLOW_EXPERIMENT_ID"] = pipeline.experiment_id
        self.producers = {each.name: stage.name for stage in pipeline.stages for each in stage.outputs}
        self.job_names = valid_names(stage.name for stage in pipeline.stages)
        self.artifact_names = valid_names(self.producers)
        self._for_blobs = {stage.name: _blob_secrets(stage, environ) for stage in pipeline.stages}
        # The values of the secrets of the jobs made so far.
        self.secrets = {name: environ[name] for names in self._for_blobs.values() for name in names}
        self._carriers: dict[tuple[str, str], str] = {}

    def needs(self, stage: Stage) -> list[str]:
        return list(dict.fromkeys([*stage.depends_on, *(self.producers[each.name] for each in stage.inputs)]))

    def endpoint(self, blob: Blob) -> str:
        """Return where a blob's requests go. A connection string may redirect them, as to an emulator."""
        return access_for(blob.url, self._environ).endpoint

    def job(self, stage: Stage, image: str | None, kept: Mapping[str, str], code: Code | None = None) -> Job:
        """Return a stage's job. `kept` has the work folder of each stage that does not run again."""
        everywhere = self._everywhere
        given = {name: self._environ[name] for name in everywhere.secrets}
        plain, carriers = {}, {}
        for name, value in {**self._shared, **stage.params, **given}.items():
            # A backend keeps the variables that open blobs from the command, so the command's own need another name.
            reserved = bool(stage.blobs) and name in BLOB_VARIABLES
            if reserved or name in given or name == _SHARED_SECRET or is_secret(name, value):
                carriers[name] = self._carrier(name, value, reserved)
            else:
                plain[name] = value
        inputs = (
            replace(
                each,
                name=self.artifact_names[each.name],
                from_work=kept.get(self.producers[each.name]),
            )
            for each in stage.inputs
        )
        return Job(
            self.job_names[stage.name],
            _with_own_names(stage.command, carriers),
            image,
            code=code,
            resources=replace(stage.resources, time_limit_s=everywhere.time_limit_s, memory_is_request=True),
            placement=replace(everywhere.placement, selector=stage.node_selector, tolerations=stage.tolerations),
            environment=plain,
            secrets=(*carriers.values(), *self._for_blobs[stage.name]),
            after=tuple(self.job_names[name] for name in self.needs(stage) if name not in kept),
            inputs=tuple(inputs),
            outputs=tuple(replace(each, name=self.artifact_names[each.name]) for each in stage.outputs),
            blobs=stage.blobs,
            pod=everywhere.pod,
            as_image_user=True,
        )

    def _carrier(self, name: str, value: str, reserved: bool) -> str:
        """Return the name that a secret travels under. A second value for one name needs another name."""
        if not reserved and self.secrets.setdefault(name, value) == value:
            return name
        carrier = self._carriers.setdefault((name, value), f"GPUYARD_SECRET_{len(self._carriers) + 1}")
        self.secrets[carrier] = value
        return carrier


def _blob_secrets(stage: Stage, environ: Mapping[str, str]) -> tuple[str, ...]:
    try:
        return blob_secrets(stage.blobs, environ)
    except GpuyardError as error:
        raise GpuyardError(f"{stage.origin}: blob_storage_config of stage '{stage.name}': {error}") from None


def _with_own_names(command: Sequence[str], carriers: Mapping[str, str]) -> tuple[str, ...]:
    moves = [f'export {name}="${carrier}"; unset {carrier}; ' for name, carrier in carriers.items() if name != carrier]
    return ("/bin/sh", "-c", "".join(moves) + 'exec "$@"', "sh", *command) if moves else tuple(command)
