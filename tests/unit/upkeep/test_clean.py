import json
import os
import shutil
import time
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.lock import hidden_name
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.record import Record, seal
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.clean.main import clean
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.clean.runs import DAY, names_in
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.client.images.importing import fetch, image_file
from gpuyard.core import shell
from gpuyard.core.run import INTERACTIVE, Code, Earlier, Job, Run, Target
from tests.support import stand_in_slurm

COMMIT = "c" * 40


@pytest.fixture
def home(tmp_path, monkeypatch):
    stand_in_slurm.install(tmp_path, monkeypatch)
    monkeypatch.setenv("GPUYARD_CONFIG", str(tmp_path / "none.toml"))
    put(tmp_path / "source/src/train.py")
    return tmp_path / "home"


def answers(home, program, script):
    put(home.parent / "bin" / program, f"#!/bin/sh\n{script}\n").chmod(0o755)


def put(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def aged(path, days=90):
    for each in (*path.rglob("*"), path):
        os.utime(each, (time.time() - days * DAY,) * 2)
    return path


def image(home, name="team+app+1.sqsh", source="docker://registry#team/app:1"):
    path = put(home / "images/registry" / name, "hsqs" + "\0" * 92)
    seal(path, Record(source, "sha256:0", "amd64", "zstd", "skopeo"))
    return aged(path)


def submit(home, *command, continues=None, cluster=None):
    job = Job("job", command or ("true",), code=Code(str(home.parent / "source")))
    record = Client().submit(Run("run", (job,), continues=continues), Target("slurm", cluster=cluster))
    return Path(record.work)


def cleaned(home, days=0):
    listed = [item["path"] for item in clean(str(home), days * DAY, elsewhere=["gce"])["items"]]
    return clean(str(home), days * DAY, listed, elsewhere=["gce"])


def test_only_old_things_of_ours_go(home):
    old, used = image(home), image(home, "used.sqsh")
    os.utime(used, (time.time(), used.stat().st_mtime))
    second = home / "images/sha256/0.sqsh"
    second.parent.mkdir()
    second.hardlink_to(old)
    checkout = aged(put(home / f"checkouts/app-0123456789ab/{COMMIT}/file").parent)
    partial = aged(put(home / "images/.sent-0123456789ab.tar"))
    foreign = ["images/registry/mine.sqsh", "images/notes", "checkouts/mine/file", "data/set", "runs/x/run.json"]
    foreign = [aged(put(home / name, "hsqs of another")) for name in foreign]
    size = old.stat().st_size

    result = cleaned(home, 30)

    assert {item["path"] for item in result["items"]} == set(map(str, (old, second, checkout, partial)))
    assert not any(path.exists() for path in (old, second, checkout, partial))
    assert all(path.exists() for path in (used, *foreign))
    assert result["bytes"] == size + 2


def test_what_is_being_imported_stays(home):
    path = image(home)
    put(path.with_name(f"{hidden_name(path)}.lock"))
    partial = aged(put(path.with_name(f"{hidden_name(path)}.{'0' * 16}.partial") / "image.sqsh").parent)
    sending = put(home / "images/.upload-0123456789ab")

    assert {each["reason"] for each in cleaned(home)["kept"]} == {"it is being imported"}
    assert path.exists() and partial.exists() and sending.exists()


@pytest.mark.parametrize("linked", ["images", "images/registry", "checkouts", "work", "WORK", "WORK/code/job/src"])
def test_nothing_goes_through_a_link(home, tmp_path, linked):
    work = submit(home)
    image(home)
    aged(put(home / f"checkouts/app-0123456789ab/{COMMIT}/file").parent)
    link, elsewhere = home / linked.replace("WORK", f"work/{work.name}"), tmp_path / "elsewhere"
    link.rename(elsewhere)
    link.symlink_to(elsewhere)
    before = set(elsewhere.rglob("*"))

    cleaned(home)

    assert set(elsewhere.rglob("*")) == before and link.is_symlink()


@pytest.mark.parametrize("squeue", ["echo 7 PENDING ada job.{id}", "echo 7 COMPLETING ada job.{id}", "exit 1"])
def test_what_a_job_may_need_stays_with_no_record_of_it_here(home, squeue):
    needed, other = image(home), image(home, "other.sqsh")
    checkout = aged(put(home / f"checkouts/app-0123456789ab/{COMMIT}/file").parent)
    work = submit(home, "cat", str(needed), f"{checkout}/file")
    (home / "runs").rename(home.parent / "on-another-machine")
    answers(home, "squeue", squeue.format(id=work.name))

    result = cleaned(home)

    assert [item["path"] for item in result["items"]] == [str(other)] * (squeue != "exit 1")
    assert (work / "code/job/src/train.py").exists() and needed.exists() and checkout.exists()
    assert sum(work.name in each["reason"] for each in result["kept"]) == 3


def test_an_image_that_a_plain_batch_script_names_through_a_link_stays(home):
    path = image(home)
    (home.parent / "latest.sqsh").symlink_to(path)
    answers(home, "squeue", 'echo 9 RUNNING "$(id -un)" by hand')
    answers(home, "scontrol", f"echo srun --container-image={home.parent}/latest.sqsh true")

    assert not cleaned(home)["items"] and path.exists()


def test_a_submission_under_way_keeps_every_image(home):
    path = image(home)
    code = put(home / "work/20260101-000000-000aaaaa/code/job/train.py")

    assert not cleaned(home)["items"] and path.exists() and code.exists()


def test_a_run_that_comes_after_the_question_keeps_its_image(home):
    path = image(home)
    assert [item["path"] for item in clean(str(home), DAY)["items"]] == [str(path)]
    answers(home, "squeue", f"echo 7 PENDING ada job.{submit(home, 'cat', str(path)).name}")

    assert not clean(str(home), DAY, [str(path)])["items"] and path.exists()


def test_a_snapshot_goes_but_not_what_jobs_wrote_and_a_resumed_run_has_both(home):
    first = submit(home)
    (first / "results/job").mkdir(parents=True, exist_ok=True)
    os.utime(put(first / "code/job/prepared.bin"), (0, 0))
    (first / "code/job/data").symlink_to(home.parent / "source")
    outside = {path for path in first.rglob("*") if "code" not in path.relative_to(first).parts}

    cleaned(home)
    assert sorted(os.listdir(first / "code/job")) == ["data", "prepared.bin"]
    assert all(path.exists() for path in outside) and (home.parent / "source/src/train.py").exists()

    second = submit(home, continues=Earlier(str(first), "job"))
    assert sorted(os.listdir(second / "code/job")) == ["data", "prepared.bin", "src"]
    cleaned(home)
    assert sorted(os.listdir(second / "code/job")) == ["data", "prepared.bin"]


def test_the_command_only_shows_until_it_is_told(home):
    path = image(home)

    def run(*args):
        return CliRunner().invoke(main, ["clean", *args], input="y\n")

    assert str(path) in (shown := run()).stdout and "add --yes" in shown.stderr
    assert not json.loads(run("--yes", "--dry-run", "--format", "json").stdout)["removed"] and path.exists()
    assert run("--older-than", "7").exit_code == 2
    assert json.loads(run("--host", "login", "--yes", "--format", "json").stdout)["removed"] and not path.exists()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.from_regex(r"[a-z]{1,5}(\.sqsh)?(/[a-z0-9]{1,5})?:[A-Za-z0-9][\w.-]{0,8}", fullmatch=True).filter(str.isascii)
)
def test_an_image_is_found_in_a_script_however_its_folder_is_quoted(name):
    file = image_file(f"registry.test/{name}", "/home/o'hara/my runs")

    assert Path(file).name in names_in(f"_image={shell.word(file)}; run")


def test_a_job_that_was_renamed_in_the_queue_keeps_its_code(home):
    work = submit(home)
    answers(home, "squeue", "echo 7 PENDING ada a better name")

    assert not cleaned(home)["items"] and (work / "code/job/src/train.py").exists()


def test_without_slurm_an_image_goes(home, monkeypatch):
    path = image(home)
    (home.parent / "bin/squeue").unlink()
    (home.parent / "bin/env").symlink_to("/usr/bin/env")
    monkeypatch.setenv("PATH", str(home.parent / "bin"))

    assert cleaned(home)["items"] and not path.exists()


def test_a_silent_slurm_keeps_the_images_that_a_plain_batch_script_may_name(home):
    path = image(home)
    answers(home, "squeue", "exit 1")

    assert "squeue gives no answer" in cleaned(home)["kept"][0]["reason"] and path.exists()


def test_an_import_on_a_target_reports_its_fault_or_a_missing_python(home, monkeypatch):
    transport = Client().transport(Target("slurm", host="login"))
    arguments = (f"docker-archive://{home}/absent.tar", f"{home}/images/x.sqsh", transport)
    with pytest.raises(GpuyardError, match=r"on the cluster: .*absent\.tar"):
        fetch(*arguments)

    monkeypatch.setenv("GPUYARD_PYTHON", str(home / "absent"))
    with pytest.raises(GpuyardError, match=r"3\.9 or newer"):
        fetch(*arguments)


@pytest.mark.parametrize("source", ["dockerd://app:1", "podman://app", "/data/app.tar", "docker-archive:/data/app"])
def test_an_image_from_no_registry_goes_only_if_that_is_asked_for(home, source):
    path = image(home, source=source)

    (kept,) = cleaned(home)["kept"]

    assert path.exists() and "last copy" in kept["reason"] and source in kept["reason"]
    assert CliRunner().invoke(main, ["clean", "--yes", "--last-copies"]).exit_code == 0 and not path.exists()


def test_slurm_is_found_where_only_the_profile_puts_it_on_path(home, monkeypatch, tmp_path):
    path = image(home)
    answers(home, "squeue", 'echo 9 PENDING "$(id -un)" by hand')
    answers(home, "scontrol", f"echo srun --container-image={path} true")
    put(tmp_path / "user/.bash_profile", f"PATH={tmp_path}/bin:$PATH")
    (tmp_path / "plain").mkdir()
    for program in ("bash", "env", "id"):
        (tmp_path / "plain" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PATH", str(tmp_path / "plain"))

    assert [each["reason"] for each in cleaned(home)["kept"]] == ["a job in Slurm's queue names it"] and path.exists()


def test_a_run_on_another_cluster_is_looked_for_there(home):
    work = submit(home, cluster="wice")
    answers(
        home, "squeue", f'[ "$SLURM_CLUSTERS" != wice ] || printf "CLUSTER: wice\\n7 PENDING ada job.{work.name}\\n"'
    )

    assert [each["reason"] for each in cleaned(home)["kept"]] == [f"run {work.name} is in the queue"]


def test_an_interactive_run_that_has_ended_is_not_being_submitted(home):
    answers(home, "salloc", "printf 'started 7 n1\\nexited 0\\n' > state; touch -d '1 minute ago' state")
    job = Job("job", ("true",), code=Code(str(home.parent / "source")))
    assert Client().interact(Run("run", (job,), labels={INTERACTIVE: "true"}), Target("slurm")) == 0

    found = cleaned(home)

    assert ([item["kind"] for item in found["items"]], found["kept"]) == (["snapshot"], [])


def test_a_run_that_went_to_a_cloud_is_not_being_submitted_here(home):
    path, run_id = image(home), "20260101-000000-000aaaaa"
    put(home / "work" / run_id / "start-up.sh")
    put(home / "runs" / run_id / "run.json", json.dumps({"target": {"backend": "gce"}}))

    assert not cleaned(home)["kept"] and not path.exists()
