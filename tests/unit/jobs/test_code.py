"""The code snapshot, with the real git and tar."""

import os
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.client.snapshots import delivery, selection
from gpuyard.client.snapshots.selection import git_labels
from gpuyard.core.run import Code, Job, Run, Target
from gpuyard.target import work_folder
from gpuyard.target.transports import CommandResult, Local
from tests.support import stand_in_slurm
from tests.support.messages import logged

HEADER = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"


@pytest.fixture(autouse=True)
def queued(tmp_path, monkeypatch):
    return stand_in_slurm.install(tmp_path, monkeypatch)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *words):
    settings = ["-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files):
    write(folder, files)
    for words in (["init"], ["add", "."], ["commit", "-m", "m"]):
        git(folder, *words)


def content(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def run_of(source, secrets=(), **more):
    return Run("r", (Job("a", ("true",), secrets=tuple(secrets), code=Code(str(source), **more)),))


def copy(source, secrets=(), target=None, home=None, **more):
    said = logged()
    record = Client(home).submit(run_of(source, secrets, **more), target or Target(), dict(secrets))
    return Path(record.work, "code/a"), "\n".join(said)


class Counting(Local):
    def __init__(self, fails_at=None):
        self.sent, self._fails_at = 0, fails_at

    def execute(self, script, stdin=b"", timeout=120, live=False):
        if "cat >>" in script:
            self.sent += len(stdin)
            if self._fails_at and self.sent >= self._fails_at:
                return CommandResult(None, errors="the connection broke")
        return super().execute(script, stdin, timeout, live)


def test_a_work_tree_gives_what_git_does_not_ignore_as_it_is_now(project, tmp_path):
    commit(tmp_path / "library", {"lib.py": "1", ".gitignore": "*.o"})
    commit(project, {"edited": "old", "deleted": "", "moved/file": "", ".gitignore": "data\nkept\n"})
    git(project, "submodule", "add", str(tmp_path / "library"), "sub")
    git(project, "commit", "-m", "m")
    clean = git_labels(str(project))
    write(project, {"edited": "new", "new": "", "data/big": "", "kept/x": "", "sub/lib.py": "2", "sub/x.o": ""})
    (project / "deleted").unlink()
    (project / "moved").rename(tmp_path / "elsewhere")
    (project / "moved").symlink_to(tmp_path / "elsewhere")

    folder, _ = copy(project, keep=("kept",), leave_out=(".gitmodules",), target=Target(host="login"))

    files = content(folder)
    assert set(files) == {".gitignore", "edited", "new", "kept/x", "sub/.gitignore", "sub/lib.py"}
    assert (files["edited"], files["sub/lib.py"], (folder / "moved").is_symlink()) == ("new", "2", True)
    assert clean == {"git_commit": git(project, "rev-parse", "HEAD").strip(), "git_dirty": "false"}
    assert git_labels(str(project))["git_dirty"] == "true"


def test_a_folder_that_an_outer_repository_ignores_is_copied_whole(project, tmp_path):
    commit(tmp_path, {".gitignore": "/*\n!.gitignore\n"})
    write(project, {"a": "1"})

    assert content(copy(project)[0]) == {"a": "1"} and git_labels(str(project)) == {}


def test_a_plain_folder_keeps_modes_and_links_but_no_environment_or_cache(project):
    write(project, {"run": "", "private": "", "env/pyvenv.cfg": "", "env/x": "", "a/__pycache__/x.pyc": ""})
    (project / "run").chmod(0o775)
    (project / "private").chmod(0o400)
    (project / "link").symlink_to("run")
    (project / "out").symlink_to("../data")
    os.mkfifo(project / "pipe")

    folder, said = copy(project)

    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*")) == ["a", "link", "out", "private", "run"]
    assert [(folder / name).stat().st_mode & 0o777 for name in ("run", "private")] == [0o775, 0o400]
    assert os.readlink(folder / "link") == "run" and "'out' leads out of the snapshot" in said
    assert folder.parents[1].stat().st_mode & 0o777 == 0o700


def test_no_secret_is_copied_even_if_git_tracks_it_and_each_is_named(project):
    secret = {
        "credential.json": "{}",
        "deep/.env.local": "",
        "deploy": f"{HEADER}\n{'b3Bl' * 17}\n",
        "account.json": f'{{"key": "{HEADER}\\n{"MIIE" * 16}"}}',
        "across-two-blocks": "x" * (2**20 - 3) + "hunter2",
    }
    harmless = {".env.example": "", "parser.py": f'if line == "{HEADER}": ...', "about": "administrator 1"}
    commit(project, secret | harmless)
    write(project, {"state/runs/x": ""})
    values = {"TOKEN": "hunter2", "A_USERNAME": "administrator", "PIN": "1"}

    folder, said = copy(project, values, home=project / "state", keep=("credential.json",))

    assert set(content(folder)) == set(harmless)
    assert all(f"leaves out {name!r}" in said for name in (*secret, "state"))
    assert "PIN is too short" in said and "hunter2" not in said


def test_too_much_is_refused_with_the_largest_paths(project, monkeypatch, queued):
    write(project, {"ckpt/model.pt": "x" * 2**20, **{f"data/{n}": "x" * 2**17 for n in range(4)}, "a.py": "x"})
    monkeypatch.setenv("GPUYARD_SNAPSHOT_LIMIT", "1M")

    with pytest.raises(GpuyardError, match=r"limit is 1 MiB. The largest: 'ckpt/model.pt' \(1 MiB\), 'data' \(512 KiB"):
        copy(project)

    assert not queued.read_text()


def test_each_file_travels_once_and_each_job_has_its_own_copy(project):
    write(project, {"big": "x" * 100_000, "only-for-odd": "1"})
    codes = [Code(str(project), leave_out=("only-for-odd",)), Code(str(project))]
    transport = Counting()
    run = Run("r", tuple(Job(f"j{n}", ("true",), code=codes[n % 2]) for n in range(6)))

    copies = Path(Client(transport=transport).submit(run, Target()).work, "code")

    assert 100_000 < transport.sent < 130_000
    assert [len(content(copies / f"j{n}")) for n in range(6)] == [1, 2] * 3
    assert len({path.stat().st_ino for path in copies.glob("*/big")}) == 6


def test_a_copy_that_breaks_off_queues_nothing_and_leaves_nothing(project, tmp_path, monkeypatch, queued):
    monkeypatch.setattr(work_folder, "_CHUNK", 1000)
    write(project, {"a": "x" * 5000, "b": "x" * 5000})
    client = Client(transport=Counting(fails_at=8000))

    with pytest.raises(GpuyardError, match="the connection broke\nNothing was queued"):
        client.submit(run_of(project), Target())

    assert not queued.read_text() and not list(client.records.ids()) and not os.listdir(tmp_path / "home/work")


def meddle(monkeypatch, owner, name, change, when=lambda *_: True):
    """Make a change just ahead of a step, as another process might."""
    step = getattr(owner, name, None) or open

    def late(*arguments):
        if when(*arguments):
            change()
        return step(*arguments)

    monkeypatch.setattr(owner, name, late, raising=False)


@pytest.mark.parametrize(
    ("owner", "step", "when"),
    [
        (selection._Lister, "_names_in", lambda _, folder: folder == "build"),
        (selection, "_drop_secrets", lambda *_: True),
        (delivery, "send", lambda *_: True),
        (delivery, "open", lambda path, _: path.name == "part"),
    ],
)
def test_what_is_removed_meanwhile_is_named_and_stops_nothing(project, monkeypatch, owner, step, when):
    write(project, {"a.py": "1", "build/part": "2", "z.py": "3"})
    meddle(monkeypatch, owner, step, lambda: shutil.rmtree(project / "build"), when)

    folder, said = copy(project)

    assert content(folder) == {"a.py": "1", "z.py": "3"}
    assert "leaves out 'build" in said and "it was removed while" in said


def test_a_folder_that_is_removed_whole_queues_nothing(project, monkeypatch, queued):
    write(project, {"a.py": "1"})
    meddle(monkeypatch, delivery, "send", lambda: shutil.rmtree(project))

    with pytest.raises(GpuyardError, match="project was removed"):
        copy(project)

    assert not queued.read_text()


@pytest.mark.parametrize("text", ["", "2", "a longer text"])
def test_a_file_that_is_replaced_meanwhile_is_copied_whole(project, monkeypatch, text):
    write(project, {"a.py": "1111"})
    meddle(monkeypatch, delivery, "open", lambda: atomic.write(project / "a.py", text.encode()))

    assert content(copy(project)[0]) == {"a.py": text}


def test_another_runs_unfinished_file_is_not_copied(project):
    write(project, {".draft-notes": "mine"})

    with atomic.writing(project / "perf.csv"):
        folder, said = copy(project)

    assert content(folder) == {".draft-notes": "mine"} and "Warning" not in said


def test_a_large_file_is_never_in_memory(project, monkeypatch):
    monkeypatch.setattr(work_folder, "_CHUNK", 1 << 20)
    with open(project / "large", "wb") as file:
        file.truncate(16 << 20)
    tracemalloc.start()
    try:
        folder, _ = copy(project, {"TOKEN": "hunter2"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (folder / "large").stat().st_size == 16 << 20 and peak < 10 << 20


def test_a_dry_run_says_what_would_be_sent(project, tmp_path):
    write(project, {"train.py": "12345", ".env": ""})

    text = Client().dry_run(run_of(project), Target(host="login"))

    assert f"a snapshot with 1 file (5 bytes) of {project}" in text and "leaves out '.env'" in text
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("case", [str.lower, str.upper, str.title])
def test_the_usual_files_of_secrets_are_left_out_in_any_letter_case_and_named(project, case):
    secret = [".env", "prod.env", ".env.local", ".envrc", ".npmrc", ".docker/config.json", "a/.pgpass", "kaggle.json"]
    secret += ["rclone.conf", "kubeconfig", "secrets.yaml", "a.tfstate", "huggingface/token", "id_rsa", "a.jks"]
    folders = {".kube": "config", ".config/gcloud": "access_tokens.db", ".azure": "msal_token_cache.json"}
    harmless = [".env.example", "example.env", "env.py", "secrets.py", "config.json", "gym.env/a.py", "token"]
    harmless += [".docker/Dockerfile", "environment.yml", ".config/app.toml", "id_rsa.pub"]
    write(project, {case(name): "" for name in (*secret, *harmless, *map("/".join, folders.items()))})

    folder, said = copy(project)

    assert set(content(folder)) == set(map(case, harmless))
    assert not [name for name in (*secret, *folders) if f"leaves out {case(name)!r}" not in said]


def test_a_commit_is_recorded_only_for_a_job_that_starts_in_its_snapshot(project, monkeypatch):
    commit(project, {"a": ""})
    write(project, {"20270101-120000-123abcde/model": ""})
    monkeypatch.chdir(project)

    def labels(**fields):
        return Client().submit(Run("r", (Job("a", ("true",), **fields),)), Target(host="login")).run.labels

    assert "git_commit" not in labels(workdir="mylab")
    assert "git_commit" not in labels(code=Code(str(project)), workdir="/srv/mylab")
    found = labels(code=Code(str(project)))
    assert (found["git_commit"], found["git_dirty"]) == (git(project, "rev-parse", "HEAD").strip(), "false")
