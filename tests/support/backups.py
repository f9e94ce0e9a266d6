"""Machines with homes of their own and one bucket, whose commands run in this process."""

import json
import os
import stat
from dataclasses import asdict
from pathlib import Path

from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.core.records import Record, Records, new_id
from gpuyard.core.run import Job, Run, Target
from gpuyard.core.status import State, TaskStatus


class Machine:
    def __init__(self, folder, url, switches=("use_results_storage",), more=""):
        folder.mkdir()
        self.folder, self.records = folder, Records(folder / "home")
        lines = [f"url = {json.dumps(str(url))}", *(f"{switch} = true" for switch in switches)]
        (folder / "config.toml").write_text("\n".join(["[backup]", *lines, more]))
        self.environment = {"GPUYARD_HOME": str(folder / "home"), "GPUYARD_CONFIG": str(folder / "config.toml")}

    def __call__(self, *words, code=0):
        unset = dict.fromkeys(("GPUYARD_HOST", "GPUYARD_FOLDER"))
        done = CliRunner().invoke(main, list(map(str, words)), env=self.environment | unset, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    def json(self, *words, code=0):
        return json.loads(self(*words, "--format", "json", code=code).stdout)

    def finished(self, files=None, ended=True, labels=None, **fields):
        """Return a run as the local backend leaves it."""
        run_id = new_id()
        work, run = (
            self.folder / "home/work" / run_id,
            Run("train", (Job("main", ("true",), **fields),), labels=labels or {}),
        )
        record = Record(run_id, run, Target("local"), str(work), self.records.folder(run_id))
        record.create()
        files = {f"results/main/{name}": text for name, text in (files or {"model.txt": run_id.encode()}).items()}
        for name, content in {**files, "jobs/main/output.log": b"the log\n"}.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content)
        if ended:
            record.add_event("ended", tasks=[asdict(TaskStatus("main", None, State.SUCCEEDED, 0, nodes="here"))])
        return record


def output_of(record):
    return Path(record.work, "results/main")


def tree(folder):
    """What a backup has to keep, less the logs."""

    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))

    found = {str(path.relative_to(folder)): described(path) for path in folder.rglob("*")}
    return {name: each for name, each in found.items() if not name.startswith(".gpuyard/") and name != ".gpuyard"}
