"""What a run's record keeps of its models, so that any later process can collect their results."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.records import Record
from gpuyard.formats.models.context.settings import LogRules

KIND = "model"
FORMAT = 1


@dataclass(frozen=True)
class Entry:
    columns: Mapping[str, str]
    # On this machine. The run's id and the job's name go below it.
    folder: str = ""
    log_name: str = ""
    multiple_results: str = ""
    needs_metric: bool = True
    log_rules: LogRules = LogRules()  # noqa: RUF009
    tools: tuple[str, ...] = ()
    keep_model_dir: bool = False
    # On the target: a further place for the results, and data that only this job uses.
    results_dir: str = ""
    private_data: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ledger:
    # perf.csv.
    output: str
    # By the job's name.
    jobs: Mapping[str, Entry] = field(default_factory=dict)
    # The models that got no job: the columns, status and reason of each.
    others: tuple[tuple[Mapping[str, str], str, str], ...] = ()
    build_failed: bool = False

    def as_labels(self) -> dict[str, str]:
        return {"models": json.dumps({"format": FORMAT, **asdict(self)})}

    @classmethod
    def of(cls, record: Record) -> "Ledger":
        if record.run.kind != KIND:
            raise GpuyardError(f"Run {record.id} did not run models. See: gpuyard status {record.id}")
        stored = versioned.loads(record.run.labels["models"], FORMAT, f"Run {record.id}")
        jobs = {
            name: Entry(**{**entry, "log_rules": LogRules(**entry["log_rules"])})
            for name, entry in stored["jobs"].items()
        }
        return cls(stored["output"], jobs, tuple(map(tuple, stored["others"])), stored["build_failed"])
