"""What a run's record keeps of its pipeline: every stage, where it ran, and digests to tell a change by."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.artifacts import EARLIER_LABEL
from gpuyard.core.records import Record
from gpuyard.core.secrets.names import is_secret
from gpuyard.formats.pipelines.pipeline import Pipeline, Stage
from gpuyard.formats.pipelines.run.as_run import Mapper

# Format 1 has no `containers`.
FORMAT = 2
KIND = "pipeline"


@dataclass(frozen=True)
class Entry:
    job: str
    # By the file's key.
    digests: Mapping[str, str]
    # The name that each of its outputs is stored by.
    artifacts: Mapping[str, str]
    # For a stage that was kept: the run in which it succeeded, and that run's work folder.
    run: str = ""
    work: str = ""


@dataclass(frozen=True)
class Ledger:
    image: str
    # What tells one build of the image from another, or "" where that cannot be known.
    image_id: str
    stages: Mapping[str, Entry]
    # The version of each blob container that could be listed at the run's start.
    containers: Mapping[str, int] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, str]:
        labels = {KIND: json.dumps({"format": FORMAT, **asdict(self)})}
        earlier: dict[str, list[str]] = {}
        for entry in self.stages.values():
            if entry.run and entry.artifacts:
                earlier.setdefault(entry.work, []).extend(entry.artifacts.values())
        return labels | {EARLIER_LABEL: json.dumps(earlier)} if earlier else labels

    @classmethod
    def of(cls, record: Record) -> "Ledger":
        if record.run.kind != KIND:
            raise GpuyardError(f"Run {record.id} is not a pipeline's. `gpuyard list` shows the kind of each run.")
        try:
            stored = versioned.loads(record.run.labels[KIND], FORMAT, f"Run {record.id}")
            stages = {name: Entry(**entry) for name, entry in stored["stages"].items()}
            containers = {key: int(version) for key, version in stored.get("containers", {}).items()}
            return cls(stored["image"], stored["image_id"], stages, containers)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise GpuyardError(
                f"{record.folder}/run.json is damaged ({error!r}). Restore it, or move it away."
            ) from None


def entry_for(pipeline: Pipeline, stage: Stage, mapper: Mapper) -> Entry:
    """Return the digests that show a stage has changed. Resources and placement do not change a result."""
    stored = mapper.artifact_names
    params = {
        name: _veiled(value, pipeline.name) if is_secret(name, value) else value for name, value in stage.params.items()
    }
    parts = {
        "command": stage.command,
        "params": params,
        "experiment_id": pipeline.experiment_id,
        "depends_on": sorted(mapper.needs(stage)),
        "artifacts": [
            sorted((each.name, each.path, mapper.producers[each.name]) for each in stage.inputs),
            sorted((each.name, each.path, each.archive, stored[each.name]) for each in stage.outputs),
        ],
        "blob_storage_config": sorted((mapper.endpoint(each), each.container, each.path) for each in stage.blobs),
    }
    digests = {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16] for key, part in parts.items()
    }
    return Entry(mapper.job_names[stage.name], digests, {each.name: stored[each.name] for each in stage.outputs})


@functools.cache
def _veiled(value: str, salt: str) -> str:
    """Hash a secret: enough to notice a change, but too slow and too short to find a password by."""
    return hashlib.pbkdf2_hmac("sha256", ascii(value).encode(), ascii(salt).encode(), 10_000, 4).hex()
