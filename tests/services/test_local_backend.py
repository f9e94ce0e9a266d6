"""The backend local, with real processes below a real driver."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler import main
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import (
    PROCESSES,
    JobPlan,
    Plan,
)

import gpuyard
from gpuyard.core.run import Array, Checkpoint, Code, Earlier, Resources, Target
from gpuyard.lab.simulation import Card
from tests.support import sweep_graph
from tests.support.backend_contract import check_the_life_of_runs
from tests.support.docker_runs import HOLD, Yard, simulate, until

LOCAL = Target("local")


class LocalYard(Yard):
    def submit(self, *jobs, **fields):
        return super().submit(*jobs, target=LOCAL, **fields)

    def containers(self, record):
        return []


@pytest.fixture
def yard(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_CPU_SLOTS", "4")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yard = LocalYard(tmp_path / "home", None)
    yield yard
    for record in yard.records:
        if Path(record.work).is_dir():
            yard.client.cancel(record)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def pids(yard, record, job):
    yard.held(record, job)
    return [int(word) for word in yard.log(record, job).split() if word.isdigit()]


def test_jobs_share_folders_and_a_run_continues_another(yard, tmp_path):
    sweep_graph.check_sharing_and_continuing(yard.client, LOCAL, tmp_path)


@pytest.mark.slow
def test_a_cancel_stops_what_waits_for_any_end(yard):
    sweep_graph.check_that_a_cancel_stops_what_waits_for_any_end(yard.client, LOCAL)


@pytest.mark.slow
def test_no_link_lets_a_run_change_the_one_that_it_continues(yard, tmp_path):
    (source := tmp_path / "source").mkdir()
    (outside := tmp_path / "outside").mkdir()
    (source / "file").touch()
    links = f'ln -s {outside} data; cd "$GPUYARD_OUTPUT"; echo old > file; ln -s "$PWD/file" best'
    first = yard.submit(yard.job("a", links, code=Code(str(source))))
    yard.finish(first)
    (source / "data").mkdir()
    (source / "data" / "new").touch()

    job = yard.job("b", 'test -f data/new && echo new > "$GPUYARD_OUTPUT/best"', code=Code(str(source)))
    second = yard.submit(job, continues=Earlier(first.work, "a"))

    assert yard.finish(second)["b"].state == "succeeded"
    assert Path(first.work, "results/a/file").read_text() == "old\n"
    assert Path(second.work, "results/b/file").read_text() == "new\n"
    assert not list(outside.iterdir())


def test_the_exit_status_and_the_shells_variables_outlast_the_driver(yard, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "inherited")
    monkeypatch.setenv("TOKEN", "hush-hush")
    later = yard.job("later", 'echo "$FROM_SHELL ${TOKEN-unset}"', after_any=("held",))
    record = yard.submit(yard.job("held", f'{HOLD}; exit "${{#TOKEN}}"', secrets=("TOKEN",)), later)
    yard.held(record, "held")
    monkeypatch.delenv("FROM_SHELL")

    yard.kill_driver(record)
    yard.let_go(record, "held")
    until(lambda: '"code"' in Path(record.work, "jobs/held/process").read_text())
    tasks = yard.finish(record)

    assert (tasks["held"].state, tasks["held"].exit_code) == ("failed", 9)
    assert yard.log(record, "later") == "inherited unset\n"
    texts = [path.read_bytes() for path in Path(record.work).rglob("*") if path.is_file()]
    assert not any(b"hush-hush" in text or b'"FROM_SHELL"' in text for text in texts)


def test_one_who_only_looks_starts_no_driver_and_no_job(yard):
    record = yard.submit(yard.job("held", HOLD), yard.job("later", "echo ran", after=("held",)))
    yard.held(record, "held")
    yard.kill_driver(record)
    yard.let_go(record, "held")
    until(lambda: '"code"' in Path(record.work, "jobs/held/process").read_text())

    (seen,) = yard.client.statuses([record], look_only=True)

    assert [task.state for task in seen.tasks] == ["unknown"] * 2 and "driver has died" in seen.tasks[0].reason
    assert not yard.has_driver(record) and yard.log(record, "later") == ""
    assert [task.state for task in yard.finish(record).values()] == ["succeeded"] * 2


def test_an_array_with_gaps_runs_its_own_indices(yard):
    record = yard.submit(yard.job("a", 'echo "$GPUYARD_ARRAY_INDEX"', array=Array(2, numbers=(3, 7))))

    assert [(task.index, task.state) for task in yard.finish(record).values()] == [(3, "succeeded"), (7, "succeeded")]
    assert [yard.log(record, "a", index) for index in (3, 7)] == ["3\n", "7\n"]


def test_a_job_that_writes_to_dev_stderr_keeps_its_log(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))

    run = gpuyard.submit(["sh", "-c", "echo one; echo two > /dev/stderr; echo three > /dev/stdout"], backend="local")

    assert run.wait(timeout=60).state == "succeeded"
    assert "".join(run.logs()) == "one\ntwo\nthree\n"


def test_a_job_that_fills_its_disk_ends_and_says_so(tmp_path):
    (small := tmp_path / "small").mkdir()
    submit = '"$0" submit --backend=local --folder="$1" --wait -- sh -c "$2"'
    settled = 'until grep -q running "$GPUYARD_FILES"/../state.json; do sleep 0.1; done'
    fills = f'mkdir -p "$GPUYARD_FILES"; {settled}; cat /dev/zero > "$GPUYARD_OUTPUT/x"; exit 7'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'mount -t tmpfs -o size=2m x "$1" && {submit}']

    done = subprocess.run(
        [*command, Path(sys.executable).with_name("gpuyard"), small, fills],
        env=os.environ | {"GPUYARD_HOME": str(tmp_path / "home")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert done.returncode != 0 and "exit code 7" in done.stderr and "has been full" in done.stderr, done.stderr


def test_a_cancel_ends_every_process_and_lets_one_below_a_wrapper_save_its_work(yard):
    saver = "sh -c 'trap \"sleep 0.5; echo saved; exit\" TERM; echo $$ holding; while :; do sleep 0.1; done'"
    stray = (
        f"{sys.executable} -c 'import os, time; os.setsid(); print(os.getpid(), \"left\", flush=True); time.sleep(600)'"
    )
    record = yard.submit(yard.job("a", f"sleep 600 & echo $!; {stray} & {saver}; exit"))
    until(lambda: "left" in yard.log(record, "a"))
    started = pids(yard, record, "a")

    yard.client.cancel(record)

    assert yard.finish(record)["a"].state == "cancelled"
    assert "saved" in yard.log(record, "a")
    assert len(started) == 3
    assert all(map(is_gone, started))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.slow
def test_a_job_does_not_outlive_its_keeper_nor_pass_for_a_success(yard, kill):
    record = yard.submit(yard.job("a", f"echo $PPID $$; {HOLD}"))
    keeper, job = pids(yard, record, "a")

    kill(keeper, signal.SIGKILL)

    try:
        assert yard.finish(record)["a"].state == "failed"
        until(lambda: is_gone(job))
    finally:
        yard.let_go(record, "a")


def test_a_start_that_fails_leaves_none_of_the_shells_variables(tmp_path, monkeypatch):
    def full(work):
        raise OSError("No space left on device")

    monkeypatch.setattr(main.lifecycle, "admit", full)

    with pytest.raises(OSError, match="No space"):
        main._start(tmp_path, Plan("run", [JobPlan("a")], runner=PROCESSES), {"KEY": "hush-hush"})

    assert [path.name for path in tmp_path.iterdir() if b"hush-hush" in path.read_bytes()] == []


def test_a_run_keeps_to_its_cpu_slots(yard):
    record = yard.submit(yard.job("a", HOLD, array=Array(3, 100), resources=Resources(cpus_per_task=2)))

    until(lambda: "waits for CPUs" in yard.tasks(record)["a[2]"].reason)
    until(lambda: [task.state for task in yard.tasks(record).values()] == ["running", "running", "pending"])
    yard.let_go(record, "a")

    assert {task.state for task in yard.finish(record).values()} == {"succeeded"}


@pytest.mark.slow
def test_time_limits_checkpoints_and_a_failed_rank(yard):
    polite = "trap 'exit 0' TERM USR1; while :; do sleep 0.1; done"
    second_try = f'[ "$GPUYARD_ATTEMPT" = 2 ] || {{ {polite}; }}'
    record = yard.submit(
        yard.job("late", polite, resources=Resources(time_limit_s=1)),
        yard.job("saved", second_try, resources=Resources(time_limit_s=60), checkpoint=Checkpoint(before_s=58)),
        yard.job("ranks", '[ "$GPUYARD_RANK" = 0 ] || exit 7; sleep 600', resources=Resources(tasks_per_node=2)),
    )

    tasks = yard.finish(record)

    assert [task.state for task in tasks.values()] == ["timed_out", "succeeded", "failed"]
    assert (tasks["ranks"].exit_code, tasks["ranks"].reason) == (7, "rank 1 failed")


@pytest.mark.slow
def test_runs_never_share_a_simulated_gpu_even_after_a_driver_dies(yard, tmp_path, monkeypatch):
    simulate(tmp_path, monkeypatch, *[Card("t4")] * 2)
    show = f'echo "[$CUDA_VISIBLE_DEVICES]"; {HOLD}'
    one = yard.job("a", show, resources=Resources(gpus_per_node=1))
    first = yard.submit(one)
    yard.held(first, "a")
    yard.kill_driver(first)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    kept_to_it = yard.submit(one)
    until(lambda: "waits for GPUs" in yard.tasks(kept_to_it)["a"].reason)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    other = yard.submit(one, yard.job("none", show))
    for job in ("a", "none"):
        yard.held(other, job)

    yard.let_go(first, "a")
    yard.held(kept_to_it, "a")

    assert yard.log(first, "a").startswith("[0]")
    assert yard.log(kept_to_it, "a") == yard.log(first, "a") != yard.log(other, "a")
    assert yard.log(other, "none").startswith("[]")


def test_a_machine_without_proc_runs_jobs_and_refuses_gpus_and_images(yard, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HARDWARE_ROOT", str(tmp_path))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))

    assert gpuyard.submit(["true"], backend="local").wait().state == "succeeded"
    with pytest.raises(GpuyardError, match=r"asks for 1 GPU, but \S+ has 0"):
        yard.submit(yard.job("a", "true", resources=Resources(gpus_per_node=1)))
    with pytest.raises(GpuyardError, match=r"cannot honour containers.*docker"):
        yard.submit(yard.job("a", "true", image="loopback.invalid/none"))


@pytest.mark.slow
def test_a_job_stops_when_its_work_folder_is_deleted(yard):
    record = yard.submit(yard.job("a", f"echo $PPID $$; {HOLD}"))
    started = pids(yard, record, "a")
    until(lambda: yard.tasks(record)["a"].state == "running")

    Path(record.work).rename(gone := Path(record.work).with_name("gone"))
    shutil.rmtree(gone)

    until(lambda: all(map(is_gone, started)))


def test_the_contract_of_every_backend(yard, tmp_path):
    check_the_life_of_runs(yard.client, Target("local"), tmp_path)
