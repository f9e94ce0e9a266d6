"""Collecting a run whose ledger was stored in format 1. Never regenerate that file: later versions must read it."""

import json
import shutil
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.records import Record
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.formats.models.results import log_scan, perf_csv
from gpuyard.formats.models.run import collect as run_collect
from gpuyard.formats.models.run.ledger import Ledger
from gpuyard.target import work_folder
from gpuyard.target.transports import Local

STORED = (Path(__file__).parent / "fixtures" / "ledger-format-1.json").read_text()
RUN = "20260302-020000-abcdefgh"


class Ended:
    """Stands in for the client, with one job that has ended in a folder of this machine."""

    def __init__(self, folder, said):
        stored = STORED.replace('"/', f'"{folder}/')
        run = Run("sweep", (Job("sweep", ("true",)),), kind="model", labels={"models": stored})
        self.record = Record(RUN, run, Target(), f"{folder}/work", Path(folder, "record"))
        self.output = Path(work_folder.output_folder(self.record, "sweep"))
        self.output.mkdir(parents=True)
        (self.output / "perf.csv").write_text("model,performance,metric\nsmall,7,tokens\n")
        self.text = f"{log_scan.MODEL_STARTS}\n{said}\n{log_scan.MODEL_ENDS}\n"

    def watch(self, _):
        yield RunStatus((TaskStatus("sweep", None, State.SUCCEEDED, 0, nodes="node"),))

    def fetch(self, _, job, destination):
        shutil.copytree(self.output, destination, dirs_exist_ok=True)

    def log(self, _, job):
        yield self.text.encode()

    def transport(self, _):
        return Local()

    def collect(self):
        return run_collect.collect(self, self.record)


def rows(path):
    return [(row["model"], row.get("status")) for _, row in perf_csv.read(path)]


@pytest.mark.parametrize(("said", "status"), [("Boom, harmless", "SUCCESS"), ("Boom", "FAILURE")])
def test_a_stored_ledger_is_collected_once(tmp_path, said, status):
    ended = Ended(tmp_path, said)

    assert [ended.collect().passed for _ in range(2)] == [status == "SUCCESS"] * 2
    assert rows(tmp_path / "project/perf.csv") == [("old", "SKIPPED"), ("sweep_small", status)]


def test_a_newer_ledger_is_refused(tmp_path):
    record = Ended(tmp_path, "").record
    record.run.labels["models"] = json.dumps({"format": 2})

    with pytest.raises(GpuyardError, match="newer gpuyard"):
        Ledger.of(record)


def test_a_models_own_perf_csv_does_not_replace_its_verdict_in_results_dir(tmp_path):
    ended = Ended(tmp_path, "Boom")

    ended.collect()

    place = tmp_path / "shared/results" / RUN / "sweep"
    assert rows(place / "perf.csv") == [("sweep_small", "FAILURE")]
    assert (place / "perf.model.csv").read_text() == (ended.output / "perf.csv").read_text()


def test_an_interrupted_collection_is_completed(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    ended = Ended(tmp_path, "rocblas-bench -f gemm")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_collect.trace, "digest", interrupt)
        ended.collect()

    assert ended.collect().passed
    assert "-f gemm" in (tmp_path / f"project/model_results/{RUN}/sweep/library_trace.csv").read_text()


def test_a_row_says_when_it_was_submitted_and_whether_its_data_was_stale(tmp_path):
    ended = Ended(tmp_path, "")
    (ended.output / ".facts").write_text("data_provider_type aws (stale mirror)\n")

    assert "on a stale mirror" in ended.collect().table()
    assert {row["submitted"] for _, row in perf_csv.read(tmp_path / "project/perf.csv")} == {"2026-03-02T02:00:00Z"}
