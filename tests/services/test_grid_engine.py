"""Jobs and a sweep on Debian's Grid Engine, over SSH. Its GPUs are only a number that the scheduler counts."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.sge import site
from gpuyard.client.client import Client
from gpuyard.core.run import JOB_OUTPUT, Array, Job, Placement, Resources, Run, Target
from gpuyard.monitor.runs import Runs
from gpuyard.target.transports import CommandResult
from tests.support import sweep_graph
from tests.support.backend_contract import check_the_life_of_runs
from tests.support.gridengine import HOST, grid_engine
from tests.support.slack import TOKEN as SLACK_TOKEN
from tests.support.slack import running_slack
from tests.support.sweeps import note_the_trial, notes_of_trials

EXAMPLE = Path(__file__).parents[2] / "examples" / "experiment"
TARGET = Target("sge", HOST)
TOKEN = "planted t0ken'$(x)"


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    with grid_engine(tmp_path_factory.mktemp("grid")) as started:
        yield started


@pytest.fixture
def client(grid, tmp_path, monkeypatch):
    (tmp_path / "config.toml").touch()
    monkeypatch.setenv("GPUYARD_CONFIG", str(tmp_path / "config.toml"))
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GPUYARD_SSH", grid.ssh)
    yield Client()
    print(grid.run("qstat -f -explain aE; tail -n 5 ~/.local/share/gpuyard/work/*/jobs/*/*.log 2> /dev/null; true"))
    grid.run("qdel -u alice; true")


def sh(name, script, **more):
    return Job(name, ("sh", "-c", script, "-", JOB_OUTPUT), **more)


def until(client, record, condition=lambda status: not status.state.active):
    for status in client.watch(record, time.monotonic() + 150):
        if condition(status):
            return {task.label: task for task in status.tasks}
    raise AssertionError(status.tasks)


def log(client, record, job, index=None):
    return b"".join(client.log(record, job, index)).decode()


def states(tasks):
    return {label: (str(task.state), task.exit_code) for label, task in tasks.items()}


def test_the_example_sweep_is_one_array_and_ends_in_its_ranking(client, grid, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project", ignore=shutil.ignore_patterns("experiments"))
    command = [Path(sys.executable).with_name("gpuyard"), "experiment", "run", "grid.yaml", "--format", "json"]
    note_the_trial(folder)

    done = subprocess.run(
        [*command, "--backend", "sge", "--host", HOST], cwd=folder, capture_output=True, text=True, timeout=240
    )

    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["counts"] == {"ok": 6}
    assert [each["parameters"]["lrate"] for each in report["evaluations"]] == [0.5, 0.3, 0.1]
    assert len(list(folder.glob("experiments/grid/*/seed_*/model.json"))) == len(notes_of_trials(folder)) == 6
    assert len(grid.run(f"cat ~/.local/share/gpuyard/work/{report['run']}/jobs/*/id").split()) == 1


@pytest.mark.slow
def test_a_sweep_goes_through_a_jump_host_and_the_cluster_tells_slack(client, grid, tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLE, tmp_path / "project", ignore=shutil.ignore_patterns("experiments"))
    # Only the jump host knows this name.
    grid.run("echo 127.0.0.2 inner >> /etc/hosts", "root")
    outer = Path(shlex.split(grid.ssh)[-1]).read_text()
    inner = [line for line in outer.splitlines() if not line.startswith(("Host ", "HostName", "Port"))]
    (tmp_path / "ssh.cfg").write_text("\n".join([outer, "Host inner", *inner, ""]))
    monkeypatch.setenv("GPUYARD_SSH", shlex.join(["ssh", "-F", str(tmp_path / "ssh.cfg")]))
    (tmp_path / "config.toml").write_text(
        f'[general]\nuse_slack_bot = true\n[slack]\nslack_token = "{SLACK_TOKEN}"\nuser_name = "alice"\n'
        f'[sge.info]\nmain_server_name = "inner"\njump_server_name = "{HOST}"\nqueues = ["all.q"]\n'
    )
    command = [Path(sys.executable).with_name("gpuyard"), "experiment", "run", "grid.yaml", "--detach"]
    with running_slack() as slack:
        monkeypatch.setenv("GPUYARD_SLACK_URL", slack.url)
        # This puts the stand-in on the cluster's loopback too, until its input is closed.
        forward = [f"-R{slack.server_port}:127.0.0.1:{slack.server_port}", "-oExitOnForwardFailure=yes", HOST]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*shlex.split(grid.ssh), *forward, "echo up; cat"], **pipes) as tunnel:
            assert tunnel.stdout.readline() == b"up\n"
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
            assert done.returncode == 0, done.stdout + done.stderr
            deadline = time.monotonic() + 150
            while len(slack.messages) < 2 or grid.run("qstat"):
                assert time.monotonic() < deadline, (slack.messages, grid.run("qstat"))
                time.sleep(0.5)

    record, (start, end) = client.records.find(None), slack.messages
    assert (record.target.backend, record.target.host, record.target.jump_host) == ("sge", "inner", HOST)
    assert (end["thread_ts"], end["from_client"]) == (start["ts"], False) and "6 trials: 6 ok" in end["text"]
    assert grid.run(f"grep -rl {SLACK_TOKEN} {record.work}; true") == ""
    assert client.status(record).state == "succeeded"


def test_each_way_to_end_has_its_true_state_and_order_is_kept(client, tmp_path):
    alone = 'mkdir "$1/busy" || exit 9; echo $GPUYARD_ARRAY_INDEX >> "$1/order"; sleep 1; rmdir "$1/busy"'
    jobs = (
        sh("1st", alone, array=Array(2, 1)),
        sh("next", 'head -n 1 "$1/order"; tail -n 1 "$1/order" > /dev/stderr', after=("1st",), shares="1st"),
        # To Grid Engine, 99 means "again" and 100 "keep me in Eqw".
        sh("mixed", "exit $((GPUYARD_ARRAY_INDEX ? GPUYARD_ARRAY_INDEX + 98 : 0))", array=Array(3)),
        sh("never", "echo ran", after=("mixed",)),
        sh("late", "sleep 300", resources=Resources(time_limit_s=2)),
        sh("short", "sleep 300", placement=Placement("short.q")),
        sh("broken", "true", placement=Placement("broken.q"), array=Array(2)),
        sh("behind", "echo ran", after=("broken",)),
        sh("stopped", "trap 'exit 0' TERM; kill -TERM 0; sleep 300"),
        sh("pair", "[ $GPUYARD_RANK = 1 ] && exit 4; sleep 300", resources=Resources(tasks_per_node=2)),
        sh("always", "true", after_any=("never", "late", "broken")),
        sh("extra", "true", placement=Placement("no.q"), incidental=True),
    )
    record = client.submit(Run("ends", jobs), TARGET)

    tasks = until(client, record)

    assert states(tasks) == {
        **dict.fromkeys(["1st[0]", "1st[1]", "next", "mixed[0]", "always"], ("succeeded", 0)),
        **{"mixed[1]": ("failed", 99), "mixed[2]": ("failed", 100), "pair": ("failed", 4)},
        **dict.fromkeys(["never", "behind"], ("skipped", None)),
        **dict.fromkeys(["late", "short"], ("timed_out", None)),
        **dict.fromkeys(["broken[0]", "broken[1]", "extra"], ("failed", None)),
        "stopped": ("cancelled", None),
    }
    assert tasks["broken[1]"].reason == "Grid Engine could not start it: exit_status of prolog = 100 (Eqw)"
    assert [log(client, record, job) for job in ("next", "never", "behind")] == ["0\n1\n", "", ""]
    client.fetch(record, "1st", tmp_path / "fetched")
    assert (tmp_path / "fetched/order").read_text() == "0\n1\n"


@pytest.mark.slow
def test_resources_get_the_sites_names_and_a_cancel_stops_all(client, grid):
    wanted = Resources(gpus_per_node=1, gpu_type="a100", cpus_per_task=3, memory_mib=300)
    place = Placement("serial.q,all.q", nodes=(HOST,), exclude=("other",))
    jobs = (
        sh("big", 'echo "$NSLOTS $TOKEN"; sleep 300', resources=wanted, placement=place, secrets=("TOKEN",)),
        sh("bound", "sleep 300", resources=Resources(cpus_per_task=2), placement=Placement("serial.q")),
        sh("then", "echo ran", after_any=("big",)),
    )
    record = client.submit(Run("busy", jobs), TARGET, {"TOKEN": TOKEN})
    until(client, record, lambda _: log(client, record, "big"))

    assert log(client, record, "big") == f"3 {TOKEN}\n"
    shown = grid.run("qstat -j '*'")
    assert "t0ken" not in shown and "mem_free=300M" in shown and "h_vmem" not in shown and "linear:2" in shown
    survey = site.survey(client.transport(TARGET))
    assert [(host.name, host.gpus, host.gpus_used, host.gpu_type) for host in survey.hosts] == [(HOST, 2, 1, "a100")]
    assert [(job.user, job.slots, job.host) for job in survey.jobs if job.gpus] == [("alice", 3, HOST)]

    client.cancel(record)

    assert set(states(until(client, record)).values()) == {("cancelled", None)}
    assert log(client, record, "then") == ""
    assert grid.run(f"find {record.work} -name secrets.sh") == ""


@pytest.mark.slow
def test_what_no_host_could_run_is_refused_before_anything_queues(client, grid):
    jobs = (sh("first", "sleep 300"), sh("greedy", "true", resources=Resources(gpus_per_node=3)))

    with pytest.raises(GpuyardError, match=r'(?s)could ever run the job "greedy".*offers only hc:ngpus=2'):
        client.submit(Run("greedy", jobs), TARGET)

    with pytest.raises(GpuyardError, match=r'(?s)whole host.*--no-exclusive.*"exclusive": false'):
        client.submit(Run("alone", (jobs[0], sh("alone", "true", resources=Resources(exclusive=True)))), TARGET)

    assert "first" not in grid.run("qstat")
    assert client.array_limit(TARGET) == 50


class Forgetful:
    """Loses the first submission's answer, and the ids that it noted, once its quick job has left the queue."""

    def __init__(self, real):
        self.real, self.lost = real, False

    def execute(self, script, *arguments, **options):
        if "submit.sh" not in script or self.lost:
            return self.real.execute(script, *arguments, **options)
        self.lost = True
        forget = "while qstat | grep -q quick; do sleep 0.2; done; rm jobs/*/id jobs/*/tried/answer"
        assert self.real.execute(f"{script}\n{forget}", *arguments, **options).code == 0
        return CommandResult(None, errors="Connection reset")


def test_a_lost_answer_queues_nothing_twice(client, grid):
    transport = Forgetful(client.transport(TARGET))
    jobs = (sh("quick", "echo once"), sh("slow", "sleep 300", array=Array(2)))

    record = Client(transport=transport).submit(Run("lost", jobs), TARGET)

    assert transport.lost
    ids = [int(each) for each in grid.run(f"cat {record.work}/jobs/quick/id {record.work}/jobs/slow/id").split()]
    following = int(grid.run("qsub -terse -h -b y true"))
    assert ids == [following - 2, following - 1]
    assert log(client, record, "quick") == "once\n"


@pytest.mark.slow
def test_jobs_share_their_folders_and_a_run_continues_another(client, tmp_path):
    sweep_graph.check_sharing_and_continuing(client, TARGET, tmp_path)


@pytest.mark.slow
def test_a_job_that_another_hand_kills_has_failed(client, grid):
    record = client.submit(Run("killed", (sh("victim", "echo up; sleep 300"),)), TARGET)
    until(client, record, lambda _: log(client, record, "victim"))

    grid.run("qdel -u alice", "root")

    assert states(until(client, record)) == {"victim": ("failed", 137)}


@pytest.mark.slow
def test_a_poll_spares_a_job_that_has_left_eqw_since_it_read_the_queue(client, grid):
    record = client.submit(
        Run("mended", (sh("mended", "echo up; sleep 300", placement=Placement("broken.q")),)), TARGET
    )
    grid.run("timeout 100 sh -c 'until qstat | grep -q Eqw; do sleep 0.2; done'")
    real = client.transport(TARGET)

    class Overtaken:
        def execute(self, script, *arguments, **options):
            if "_remove_broken" in script:
                mend = "qalter -q all.q mended.* && qmod -cj mended.*"
                grid.run(f"{mend}; timeout 100 sh -c 'until qstat | grep -q all.q@; do sleep 0.2; done'")
            return real.execute(script, *arguments, **options)

    assert Client(transport=Overtaken()).status(record).state.active
    assert states(until(client, record, lambda _: log(client, record, "mended"))) == {"mended": ("running", None)}


@pytest.mark.slow
def test_a_folder_that_the_host_lacks_fails_the_job_and_holds_up_nothing(client, grid):
    jobs = (sh("first", "true", options={"qsub": ("-h",)}), sh("second", "true", after=("first",)))
    record = client.submit(Run("apart", jobs), TARGET)

    grid.run(f"chmod 500 {record.work}/jobs/first; qrls -u alice")

    tasks = until(client, record, lambda status: all(task.state.ended for task in status.tasks))
    assert states(tasks) == {"first": ("failed", None), "second": ("skipped", None)}
    assert "grid cannot write to the work folder" in tasks["first"].reason


@pytest.mark.slow
def test_consumable_memory_is_divided_among_slots_and_a_gpu_job_is_told_of_the_limit(client, grid):
    change = 'qconf -sc | awk \'$1 == "h_vmem" {{ $6 = "{}" }} 1\' > /tmp/complexes && qconf -Mc /tmp/complexes'
    grid.run(f"{change.format('YES')} && qconf -aattr exechost complex_values h_vmem=8G grid", "root")
    wanted = Resources(cpus_per_task=4, memory_mib=1000)
    jobs = (
        sh("cpu", "ulimit -v", resources=wanted),
        sh("gpu", "ulimit -v", resources=replace(wanted, gpus_per_node=1)),
    )
    try:
        record = client.submit(Run("memory", jobs), TARGET)
        until(client, record)
    finally:
        grid.run(f"qconf -dattr exechost complex_values h_vmem=8G grid && {change.format('NO')}", "root")

    assert log(client, record, "cpu") == f"{1000 * 1024}\n"
    assert log(client, record, "gpu").startswith("gpuyard: h_vmem limits the address space to 1000 MiB.")


@pytest.mark.slow
def test_a_closed_queue_and_a_silent_master_are_told_apart(client, grid):
    record = client.submit(Run("held", (sh("held", "true", options={"qsub": ("-h",)}),)), TARGET)
    grid.run("qmod -d '*'", "root")
    try:
        (node,) = client.nodes(TARGET)
    finally:
        grid.run("qmod -e '*'", "root")
    assert (node.available, node.gpus, "all.q is disabled" in node.state) == (False, 2, True)

    grid.run("qconf -km; while pgrep -x sge_qmaster; do sleep 0.2; done", "root")
    try:
        status = client.status(record)
        with pytest.raises(GpuyardError, match="Could not cancel"):
            client.cancel(record)
    finally:
        grid.run("/usr/sbin/sge_qmaster; until qstat; do sleep 0.2; done", "root")
    assert (status.reached, status.state) == (False, "unknown")
    assert client.status(record).state == "pending"


def test_a_renamed_job_is_found_and_cancelled_and_one_that_has_got_our_id_is_not(client, grid):
    held = sh("held", "true", options={"qsub": ("-h",)}, secrets=("TOKEN",))
    renamed, replaced = (client.submit(Run("r", (held,)), TARGET, {"TOKEN": TOKEN}) for _ in range(2))
    other = grid.run("cd; qsub -terse -h -b y true").strip()
    grid.run(f"qalter -N mine held.{renamed.id}; qdel held.{replaced.id}; echo {other} > {replaced.work}/jobs/held/id")

    assert client.status(renamed).state == "pending" and grid.run(f"ls {renamed.work}/jobs/held/secrets.sh")
    assert [client.cancel(each).state for each in (renamed, replaced)] == ["cancelled"] * 2

    assert grid.run("qstat | awk 'NR > 2 { print $1 }'").split() == [other]


def test_a_sparse_array_has_its_own_indices_and_a_script_runs_once(client):
    crash = 'echo $GPUYARD_ARRAY_INDEX; [ $GPUYARD_ARRAY_INDEX != 7 ] || { echo "KeyError: lr"; exit 3; }'
    jobs = (
        sh("gaps", crash, array=Array(3, numbers=(1, 7, 300))),
        sh("broken", "true", placement=Placement("broken.q"), array=Array(1, numbers=(5,))),
        sh("script", "echo once", launcher="script", resources=Resources(tasks_per_node=2)),
    )
    record = client.submit(Run("sparse", jobs), TARGET)

    tasks = until(client, record)

    assert states(tasks) == {
        **dict.fromkeys(["gaps[1]", "gaps[300]", "script"], ("succeeded", 0)),
        **{"gaps[7]": ("failed", 3), "broken[5]": ("failed", None)},
    }
    assert tasks["gaps[7]"].reason == "KeyError: lr"
    assert [log(client, record, "gaps", 300), log(client, record, "script")] == ["300\n", "once\n"]


def test_a_monitor_leaves_a_job_in_eqw(client, grid):
    record = client.submit(Run("r", (sh("broken", "true", placement=Placement("broken.q")),)), TARGET)
    grid.run("timeout 100 sh -c 'until qstat | grep -q Eqw; do sleep 0.2; done'")

    (shown,) = Runs(client, 1).read()["runs"]

    assert "Eqw" in shown["reason"] and "Eqw" in grid.run("qstat")
    assert client.status(record).state == "failed" and grid.run("qstat") == ""


def test_the_contract_of_every_backend(client, tmp_path):
    check_the_life_of_runs(client, TARGET, tmp_path)
