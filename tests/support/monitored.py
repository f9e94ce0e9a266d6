"""A made-up cluster behind stand-ins for Slurm's commands, which count their calls, and runs to go with it."""

import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

from gpuyard.backends.slurm.survey import JOB_FIELDS, NODE_FIELDS
from gpuyard.core.records import Record, Records, new_id
from gpuyard.core.run import Array, Job, Run, Target
from gpuyard.core.status import State, TaskStatus
from gpuyard.formats.experiments.experiment import Candidate, Experiment, Rules
from gpuyard.target.work_folder import log_name

MARK = "|MARK|"
_COMMAND = f"""\
#!/bin/sh
name=${{0##*/}}
[ "$1" != --me ] || name=ours
echo "$name" >> "${{0%/*}}/calls"
[ ! -e "${{0%/*}}/down" ] || {{ echo "Unable to contact slurm controller" >&2; exit 1; }}
for last; do :; done
[ ! -e "${{0%/*}}/$name.txt" ] || LC_ALL=C sed "s/{MARK}/${{last##*:0}}/g" "${{0%/*}}/$name.txt"
"""


def node(name, used=0, state="mixed", **fields):
    usual = [name, "gpu", "up", state, "gpu:h100:8(S:0-1)", f"gpu:h100:{used}(IDX:N/A)", "8/56/0/64", "none"]
    return "".join(cell + MARK for cell in (dict(zip(NODE_FIELDS, usual, strict=True)) | fields).values()) + "\n"


def job(number, state="RUNNING", **fields):
    usual = dict.fromkeys(JOB_FIELDS, "N/A") | {"JobID": str(number), "ArrayJobID": str(number), "State": state}
    usual |= {"UserName": "alice", "Partition": "gpu", "NodeList": "", "Name": "train", "Reason": "None"}
    given = {name.replace("_", "-"): value for name, value in fields.items()}
    return "".join(cell + MARK for cell in (usual | given).values()) + "\n"


class Site:
    def __init__(self, folder, monkeypatch):
        self._programs, self.home = folder / "bin", folder / "home"
        self._programs.mkdir()
        for name in ("sbatch", "sinfo", "squeue", "scontrol", "sacct", "scancel"):
            (self._programs / name).write_text(_COMMAND)
            (self._programs / name).chmod(0o755)
        (self._programs / "calls").touch()
        monkeypatch.setenv("PATH", f"{self._programs}:{os.environ['PATH']}")
        monkeypatch.setenv("GPUYARD_HOME", str(self.home))
        monkeypatch.setenv("GPUYARD_CONFIG", str(folder / "config.toml"))
        (folder / "config.toml").touch()
        for name in ("GPUYARD_HOST", "GPUYARD_FOLDER"):
            monkeypatch.delenv(name, raising=False)
        self.command = [Path(sys.executable).with_name("gpuyard"), "monitor"]

    def set(self, nodes, jobs=()):
        for name, rows in (("sinfo", nodes), ("squeue", jobs)):
            (self._programs / "draft").write_text("".join(rows))
            (self._programs / "draft").rename(self._programs / f"{name}.txt")

    def go_down(self):
        (self._programs / "down").touch()

    @property
    def calls(self):
        return (self._programs / "calls").read_text().split()

    def add_run(self, name, log, state=State.SUCCEEDED, kind="command", job=None):
        """With a state that is no end, the scheduler has to be asked about the run."""
        run_id, job = new_id(), job or Job("main", ("true",))
        record = Record(run_id, Run(name, (job,), kind), Target(), f"{self.home}/work/{run_id}", Path())
        record = replace(record, folder=Records(self.home).folder(run_id))
        for index in job.indices:
            path = Path(record.work, log_name((job.name, index)))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(log)
        record.create()
        if state.ended:
            record.add_event("ended", tasks=[asdict(TaskStatus(job.name, index, state)) for index in job.indices])
        return record

    def add_sweep(self, name, outputs):
        """`outputs` has what each trial has printed so far, by the value of its parameter."""
        candidates = tuple(Candidate(f"b_1_eval_{n}", "base.json", {"x": value}) for n, value in enumerate(outputs))
        arrays = {"trials": tuple(range(len(outputs)))}
        plan = Experiment(name, "p", "hyperparameter-search", "Grid", Rules(("loss",)), candidates, (None,), arrays)
        job = Job("trials", ("true",), array=Array(len(outputs)), files={"experiment.json": plan.as_text()})
        record = self.add_run(name, "", State.RUNNING, "experiment", job)
        for trial, output in zip(plan.trials, outputs.values(), strict=True):
            folder = Path(record.work, "results/trials", trial.folder)
            folder.mkdir(parents=True)
            (folder / "output.log").write_text(output)
        return record
