"""Many writers, writers that are killed, and a disk that is really full."""

import json
import os
import signal
import subprocess
import sys

import pytest

from gpuyard.core.records import Record, Records, new_id
from gpuyard.core.run import Job, Run, Target

# Reports each run once it is recorded. Every third writer is killed half-way through a file.
WRITER = """
import itertools, os, pathlib, signal, sys
from gpuyard.core import records as module
from gpuyard.core.run import Job, Run, Target

records = module.Records(pathlib.Path(sys.argv[1]))
shared = records.load(sys.argv[2])

def die_in_a_write(after):
    calls, write = itertools.count(), module.atomic.write
    def half(path, content, mode):
        if next(calls) < after:
            return write(path, content, mode)
        with module.atomic.writing(path, mode) as file:
            file.write(content[:20])
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
    module.atomic.write = half

def write(number):
    if number % 3 == 0:
        die_in_a_write(after=12 + number // 3)
    for _ in range(10):
        run_id = module.new_id()
        run = Run("a", (Job("a", ("true",)),))
        record = module.Record(run_id, run, Target(), "/work", records.folder(run_id))
        record.create()
        record.add_event("submitted", ids={"a": run_id})
        shared.add_event("seen", run=run_id)
        os.write(1, f"{run_id}\\n".encode())
    os._exit(0)

writers = [os.fork() or write(number) for number in range(20)]
print([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in writers], file=sys.stderr)
"""

ON_A_SMALL_DISK = """
set -eu
mount -t tmpfs -o size=4m none "$GPUYARD_HOME"
gpuyard submit --backend local --folder "$PWD/work" --name before --wait -- true > /dev/null
gpuyard submit --backend local --folder "$PWD/work" --name during -- sh -c 'until [ -e go ]; do sleep 0.1; done' > id
cat /dev/zero > "$GPUYARD_HOME/filler" 2> /dev/null || :
: > go
gpuyard submit --backend local --folder "$PWD/work" --name refused -- touch ran 2> refusal || :
gpuyard status --wait "$(cat id)" > full 2>&1
rm "$GPUYARD_HOME/filler"
gpuyard list --format json
"""


def test_twenty_writers_lose_nothing_though_some_are_killed_in_mid_write(tmp_path):
    records, shared = Records(tmp_path), new_id()
    Record(shared, Run("all", (Job("a", ("true",)),)), Target(), "/work", records.folder(shared)).create()

    done = subprocess.run([sys.executable, "-c", WRITER, tmp_path, shared], capture_output=True, text=True, timeout=300)

    assert json.loads(done.stderr) == [0 if number % 3 else -signal.SIGKILL for number in range(20)]
    reported = done.stdout.split()
    events = {run_id: records.load(run_id).events() for run_id in records.ids()}
    assert len(set(reported)) == len(reported) > 150 and len(list(tmp_path.rglob(".draft-*"))) == 7
    assert all(events[run_id][0]["ids"] == {"a": run_id} for run_id in reported)
    assert sorted(event["run"] for event in events[shared]) == sorted(reported)


def test_a_full_disk_starts_nothing_unrecorded_and_loses_no_run(tmp_path):
    own_mounts = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*own_mounts, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no mount namespace can be made here")
    (tmp_path / "home").mkdir()
    env = {**os.environ, "GPUYARD_HOME": str(tmp_path / "home")}

    done = subprocess.run(
        [*own_mounts, "sh", "-c", ON_A_SMALL_DISK], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
    )

    assert done.returncode == 0, done.stderr
    assert "No space left" in (tmp_path / "refusal").read_text() and not (tmp_path / "ran").exists()
    assert all(words in (tmp_path / "full").read_text() for words in ("No space left", "succeeded"))
    runs = [(run["name"], run["state"]) for run in json.loads(done.stdout)["runs"]]
    assert runs == [("during", "succeeded"), ("before", "succeeded")] and "Warning" not in done.stderr
