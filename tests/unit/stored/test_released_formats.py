"""Today's code opens what each release has stored, and refuses a newer format by the file's name.

releases/COMMIT holds files that the code of that commit wrote, with other paths and names of machines. A file is left
out if an earlier release wrote the same fields. Never edit or regenerate one: when a format changes, add a folder.
The contents of image.sqsh and of the parts of controller.tar are stand-ins.
"""

import contextlib
import csv
import dataclasses
import io
import json
import os
import re
import shutil
import tarfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.alerts import ledger as alerts
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import layout as containers
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control import store
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.fair_use import apply as fair_use
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver import state as driver
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.metrics import main as metrics
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.config import load_config
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import standing
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.rolling_reboot import record as roll
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users import accounts
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot_file import load_snapshot
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.record import examine
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.mirror import Mirror
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import plan as vm_plan
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import read_plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.controller_backup import archive as backup
from click.testing import CliRunner

from gpuyard import GpuyardError
from gpuyard.backends.argo import artifacts as argo
from gpuyard.backends.kubernetes.local_copy import Kept
from gpuyard.burn_in.plan import Plan as BurnInPlan
from gpuyard.cli import main
from gpuyard.client.backup import archive as results
from gpuyard.client.backup import merge
from gpuyard.core.history import History
from gpuyard.core.records import Record, Records
from gpuyard.core.run import Job, Run, Target
from gpuyard.formats.experiments.experiment import Experiment
from gpuyard.formats.models.build import manifest
from gpuyard.formats.models.results import perf_csv
from gpuyard.formats.models.results.verdict import Result
from gpuyard.formats.models.run.ledger import Ledger as ModelLedger
from gpuyard.formats.pipelines.run.ledger import Ledger as PipelineLedger
from gpuyard.lab.record import read_record as read_lab
from tests.unit.nccl import logs

RELEASES = Path(__file__).with_name("releases")


def stored(pattern):
    found = sorted(str(path.relative_to(RELEASES)) for path in RELEASES.glob(f"*/{pattern}"))
    assert found, f"no release has {pattern}"
    return found


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a file's release to the place of /var/lib/gpuyard and of GPUYARD_HOME, and returns the file's copy."""
    monkeypatch.setattr(files, "STATE_DIR", tmp_path)
    monkeypatch.setattr(accounts, "RECORD", tmp_path / "users.json")
    monkeypatch.setattr(driver, "AMD_RECORD", tmp_path / "amd-driver.json")
    monkeypatch.setattr(alerts, "SECRETS", tmp_path / "receivers.json")
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    # Every stored run has ended, so nothing has cause to start ssh or docker.
    monkeypatch.setenv("PATH", str(tmp_path / "no-programs"))

    def copied(name):
        release, _, below = name.partition("/")
        shutil.copytree(RELEASES / release, tmp_path, dirs_exist_ok=True)
        return tmp_path / below

    return copied


def plain(value):
    """As JSON would hold it."""

    def fields(each):
        if dataclasses.is_dataclass(each):
            return {field.name: getattr(each, field.name) for field in dataclasses.fields(each)}
        return dict(each) if isinstance(each, Mapping) else os.fspath(each) if isinstance(each, Path) else vars(each)

    return json.loads(json.dumps(value, default=fields))


def lost(written, read, where=""):
    """Name what was written and not read. The reader may have more, as defaults for newer fields."""
    if isinstance(written, dict) and isinstance(read, dict):
        pairs = [(key, value, read.get(key, "(missing)")) for key, value in written.items()]
    elif isinstance(written, list) and isinstance(read, list) and len(written) == len(read):
        pairs = list(zip(range(len(read)), written, read, strict=True))
    else:
        return [] if written == read else [f"{where}: {written!r} was read as {read!r}"]
    return [each for key, old, new in pairs for each in lost(old, new, f"{where}/{key}")]


def without_format(text):
    return {key: value for key, value in json.loads(text).items() if key != "format"}


def newer(content):
    """The first format number in it, raised without changing its length: all real ones have one digit."""
    changed, count = re.subn(rb'"format": \d', b'"format":99', content, count=1)
    assert count == 1
    return changed


@contextlib.contextmanager
def refused(name):
    with pytest.raises(GpuyardError) as caught:
        yield
    assert is_refusal(str(caught.value), name), caught.value


def is_refusal(text, name):
    return name in text and bool(re.search("(?i)newer|later|upgrade", text)) and "damaged" not in text


def gpuyard(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


# Each of these opens a file as the product does, and returns what it has read in the file's own shape.


def node(path):
    config = load_config(path)
    health = {"checked": config.is_checked, "tested": config.is_tested, **plain(config)}
    return {**plain(config), "health": health}


def alerts_ledger(path):
    with alerts.opened() as ledger:
        return ledger


def reboot(path):
    written = json.loads(path.read_bytes())["written"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: written + 60)
        return {"written": written, "nodes": roll.load()}


def amd_driver(path):
    package = json.loads(path.read_bytes())["package"]
    return {"package": package, "release": driver._amd_release({"amdgpu-dkms": package})}


def vm(path):
    plan = vm_plan.parsed(path.read_bytes(), path.name)
    return {**plan, "jobs": [vm_plan.JobPlan(**job) for job in plan["jobs"]]}


def pod_end(path):
    job, work = Job(name="train", command=("true",), image="ubuntu"), path.parents[3]
    record = Record("20270104-100000-000abcde", Run("train", (job,)), Target("k8s"), str(work), work)
    return {"value": Kept(record, job).end(None)}


def mirror(path):
    marker = json.loads(path.read_bytes())
    file = path.parent / "copies" / marker["copy"] / "a"
    file.parent.mkdir(parents=True)
    file.write_text("a")
    # Git keeps no times, and the marker has this file's.
    stamp = marker["files"]["a"][1]
    os.utime(file, ns=(int(stamp.split()[1]),) * 2)
    found = Mirror(path.parent, print).whole()
    return {**found._asdict(), "copy": found.path.name, "files": {"a": [found.versions["a"], stamp]}}


READERS = {
    "cluster.json": lambda path: store.load(),
    "proofs/compute-01.json": lambda path: standing.load_all()["compute-01"],
    "node.json": node,
    "containers.json": containers.read_record,
    "alerts.json": alerts_ledger,
    "receivers.json": lambda path: {"slack": "", **alerts.receivers()},
    "fair-use.json": lambda path: fair_use._load(),
    "users.json": lambda path: {"users": accounts._record()},
    "metrics.json": metrics._load,
    "roll.json": reboot,
    "amd-driver.json": amd_driver,
    "snapshot.json": lambda path: load_snapshot(path.read_bytes(), str(path)),
    "lab.json": lambda path: read_lab(path.parent),
    "experiment.json": lambda path: Experiment.of_folder(path.parent),
    "build_manifest.json": lambda path: manifest.as_json(manifest.read(path)),
    "plan.json": lambda path: read_plan(path.parent),
    "vm-plan.json": vm,
    "jobs/train/seen/end-None": pod_end,
    "argo-artifacts/words.json": lambda path: {"location": argo.location(str(path.parents[1]), "words")},
    "current.json": mirror,
}
FILES = [pytest.param(name, reader, id=name) for pattern, reader in READERS.items() for name in stored(pattern)]


@pytest.mark.parametrize(("name", "reader"), FILES)
def test_a_file_is_read_whole(copy, name, reader):
    path = copy(name)
    written = without_format(path.read_bytes())

    assert lost(written, plain(reader(path))) == []


@pytest.mark.parametrize(("name", "reader"), FILES)
def test_a_newer_file_is_refused_and_left_as_it_is(copy, name, reader):
    path = copy(name)
    path.write_bytes(content := newer(path.read_bytes()))

    with refused(path.name):
        reader(path)
    assert path.read_bytes() == content


RUNS = stored("runs/*/*/*/run.json")
# By a run's kind: the label that its format has stored, and how that is read.
LABELS = {
    "model": ("models", ModelLedger.of),
    "pipeline": ("pipeline", PipelineLedger.of),
    "burn-in": ("burn-in", BurnInPlan.of),
}
LABELLED = [name for name in RUNS if json.loads((RELEASES / name).read_bytes())["run"]["kind"] in LABELS]


def record_of(path):
    return Records(path.parents[4]).find(path.parent.name)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_and_its_events_are_read_whole(copy, name):
    path = copy(name)
    events = [json.loads(each.read_bytes()) for each in sorted(path.parent.glob("events/*"))]

    history = History.of(record := record_of(path))

    assert lost(without_format(path.read_bytes()), plain(record)) == []
    assert [event["ids"] for event in events if event["kind"] == "submitted"] == [history.ids]
    ended = [task for event in events if event["kind"] == "ended" for task in event["tasks"]]
    assert ended and lost(ended, plain(list(history.ended.values()))) == []


@pytest.mark.parametrize("name", RUNS)
def test_status_gives_a_stored_runs_end(copy, name):
    path = copy(name)

    status = json.loads(gpuyard("status", path.parent.name, "--format", "json").stdout)

    failed = json.loads(path.read_bytes())["run"]["name"] == "sh"
    assert (status["state"], status["exit_code"]) == (("failed", 3) if failed else ("succeeded", 0))


@pytest.mark.parametrize("file", ["run.json", "events/*"])
def test_a_newer_run_or_event_is_refused_here_and_from_a_bucket(copy, file):
    run = copy(RUNS[0]).parent
    path = min(run.glob(file))
    key = f"runs/{run.name}/{path.relative_to(run)}"
    merge._check(key, path.read_bytes(), key)
    path.write_bytes(newer(path.read_bytes()))

    result = gpuyard("status", run.name)

    assert result.exit_code == 1 and is_refusal(result.stderr, path.name)
    with refused(key):
        merge._check(key, path.read_bytes(), key)


@pytest.mark.parametrize("name", LABELLED)
def test_a_runs_label_is_read_whole(copy, name):
    record = record_of(copy(name))
    label, reader = LABELS[record.run.kind]

    assert lost(without_format(record.run.labels[label]), plain(reader(record))) == []


@pytest.mark.parametrize("name", LABELLED)
def test_a_newer_label_is_refused(copy, name):
    path = copy(name)
    content = json.loads(path.read_bytes())
    label, reader = LABELS[content["run"]["kind"]]
    content["run"]["labels"][label] = newer(content["run"]["labels"][label].encode()).decode()
    path.write_text(json.dumps(content))

    with refused(path.parent.name):
        reader(record_of(path))


@pytest.mark.parametrize("name", stored("image.sqsh"))
def test_an_imported_image_says_what_it_was_made_from(copy, name):
    path = copy(name)
    written = without_format(path.read_bytes()[-4096:].rstrip(b"\0"))

    assert lost(written, {**plain(examine(path).record), "size": path.stat().st_size}) == []

    path.write_bytes(newer(path.read_bytes()))
    with refused(path.name):
        examine(path)


@pytest.mark.parametrize("name", stored("controller.tar"))
def test_a_backup_of_the_controller_opens(copy, name):
    path, part = copy(name), io.BytesIO()
    with tarfile.open(path) as tar:
        written, database = json.load(tar.extractfile("manifest.json")), tar.extractfile("database.sql.gz").read()

    backup.extract(path, "database", part)

    assert (backup.verified(path), part.getvalue()) == (written["parts"], database)

    path.write_bytes(newer(path.read_bytes()))
    with refused(path.name):
        backup.verified(path)


@pytest.mark.parametrize("name", stored("results.zip"))
def test_a_zip_of_results_unpacks_and_says_whether_it_is_whole(copy, name):
    path = copy(name)
    with zipfile.ZipFile(path) as archive:
        lacks = json.loads(archive.comment).get("missing")

    is_whole = results.unpack(path, path.with_name("out"), path.name)

    assert (is_whole, (path.with_name("out") / "loss.txt").read_text()) == (not lacks, "0.5\n")

    path.write_bytes(newer(path.read_bytes()))
    with refused(path.name):
        results.unpack(path, path.with_name("again"), path.name)


@pytest.mark.parametrize("name", stored(".perf.csv.journal"))
def test_a_journal_keeps_a_runs_rows_from_being_added_twice(copy, name):
    journal = copy(name)
    table, key = journal.with_name("perf.csv"), json.loads(journal.read_bytes())["key"]
    [row] = csv.DictReader(table.read_text().splitlines())

    perf_csv.append(table, [Result(row, row["status"])], key)

    assert len(perf_csv.read(table)) == 1

    journal.write_bytes(newer(journal.read_bytes()))
    with refused(journal.name):
        perf_csv.append(table, [Result(row, row["status"])], "another run")


@pytest.mark.parametrize("name", stored("nccl.json"))
def test_an_nccl_report_serves_as_a_baseline(copy, name):
    path = copy(name)
    log = path.with_name("all_reduce.log")

    def compared(busbw):
        log.write_text(logs.log(busbw))
        return gpuyard("nccl", "report", log, "--compare", path)

    assert (compared(100.0).exit_code, compared(50.0).exit_code) == (0, 1)

    path.write_bytes(newer(path.read_bytes()))
    result = compared(100.0)
    assert result.exit_code == 1 and is_refusal(result.stderr, path.name)
