"""The Docker backend on a real engine. GPUs are simulated: the engine is never asked for one."""

import http.client
import os
import pty
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.docker.backend import Docker
from gpuyard.core.run import Array, Artifact, Checkpoint, Code, Mount, Placement, Resources, Run, Target
from gpuyard.lab.simulation import Card
from gpuyard.target.transports import Local
from gpuyard.target.transports.local import READER, through
from tests.support import sweep_graph
from tests.support.backend_contract import check_the_life_of_runs
from tests.support.docker_runs import HOLD, TARGET, Yard, simulate, until
from tests.support.engine import busybox_image, docker
from tests.support.registry import entry

AWKWARD = "a 'b' \"c\" $(id) `id` \\ \n é \udcff {{x}}"
SECRET = "planted-S3cret '$x\n-91ab"
LOOP = "while :; do sleep 0.1; done"
QUICK_KILL = {"docker": ("--stop-timeout=1",)}


@pytest.fixture(scope="module")
def image():
    changes = ["WORKDIR /var", 'ENTRYPOINT ["/bin/false"]', "ENV OF_IMAGE=1"]
    # Only in an imported image does this file name the folder to start in.
    with busybox_image([entry("etc/rc", "cd /bin\n")], changes) as name:
        yield name


@pytest.fixture
def yard(tmp_path, image):
    yard = Yard(tmp_path / "a home", image)
    yield yard
    yard.close()


def states(tasks):
    return {label: str(task.state) for label, task in tasks.items()}


def test_a_job_gets_its_text_files_code_mounts_and_limits(yard, tmp_path):
    for name in ("data dir", "project"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"{name}\n")
    script = """
        printf '%s|' "$TEXT" "$PWD" "$OF_IMAGE" "$GPUYARD_ATTEMPT"; echo
        cat file "/my data/file" "$GPUYARD_FILES/note"; echo changed > file
        touch "/my data/new" 2> /dev/null || echo read-only >&2
        grep Cpus_allowed_list /proc/self/status; df -m /dev/shm | awk 'END { print $2 }'
        echo kept > "$GPUYARD_OUTPUT/result"
    """
    job = yard.job(
        "all",
        script,
        environment={"TEXT": AWKWARD},
        files={"note": "note\n"},
        code=Code(str(tmp_path / "project")),
        mounts=(Mount(str(tmp_path / "data dir"), "/my data", read_only=True),),
        resources=Resources(cpus_per_task=1, memory_mib=200),
        placement=Placement(cpus=(0,)),
    )
    record = yard.submit(job, yard.job("plain", "pwd"))

    assert states(yard.finish(record)) == {"all": "succeeded", "plain": "succeeded"}
    expected = f"{AWKWARD}|/code|1|1|\nproject\ndata dir\nnote\nread-only\nCpus_allowed_list:\t0\n200\n"
    assert yard.log(record, "all") == expected
    assert yard.log(record, "plain") == "/var\n"
    yard.client.fetch(record, "all", tmp_path / "fetched")
    assert (tmp_path / "fetched/result").read_text() == "kept\n"
    assert (tmp_path / "project/file").read_text() == "project\n"


def test_a_failure_skips_only_its_dependents_and_artifacts_reach_the_rest(yard):
    made = (Artifact("made", "/made"),)
    record = yard.submit(
        yard.job("make", f'{HOLD}; echo "$GPUYARD_ARRAY_INDEX" >> /made/list', outputs=made, array=Array(2, 1)),
        yard.job("crash", "exit 3"),
        yard.job("read", "cat /made/list", after=("make",), inputs=made),
        yard.job("never", "true", after=("crash",)),
    )
    until(lambda: (now := states(yard.tasks(record)))["never"] == "skipped" and now["make[0]"] == "running")
    waiting = yard.tasks(record)
    yard.let_go(record, "make")
    tasks = yard.finish(record)

    assert "array" in waiting["make[1]"].reason
    assert waiting["read"].reason == "it waits for make"
    assert (tasks["crash"].state, tasks["crash"].exit_code) == ("failed", 3)
    assert yard.log(record, "read") == "0\n1\n"


def test_each_way_to_end_has_its_own_state(yard):
    hog, small, short = "tail /dev/zero", Resources(memory_mib=32), Resources(time_limit_s=2)
    saver = f"""sh -c 'trap "sleep 0.3; echo saved; exit 0" TERM; {LOOP}'; echo unreached"""
    record = yard.submit(
        yard.job("child-killed", f"{hog}; exit 7", resources=small),
        yard.job("recovers", f"{hog}; exit 0", resources=small),
        yard.job("killed", "kill -KILL $$"),
        yard.job("polite", f"trap 'exit 0' TERM; {LOOP}", resources=short),
        yard.job("wrapped", saver, resources=short),
        yard.job("deaf", f"trap '' TERM; {LOOP}", resources=short, options=QUICK_KILL),
        yard.job("own-limit", "echo 'gpuyard: timed out after 1 s'; exit 124"),
        yard.job("ranks", f'[ "$GPUYARD_RANK" != 1 ] || exit 5; {LOOP}', resources=Resources(tasks_per_node=2)),
    )
    tasks = yard.finish(record)

    assert states(tasks) == {
        "child-killed": "out_of_memory",
        "recovers": "succeeded",
        "killed": "failed",
        **dict.fromkeys(["polite", "wrapped", "deaf", "own-limit"], "timed_out"),
        "ranks": "failed",
    }
    assert "saved\n" in yard.log(record, "wrapped")
    assert (tasks["ranks"].exit_code, tasks["ranks"].reason) == (5, "task 1 failed")


def test_a_job_resumes_from_its_checkpoint_a_bounded_number_of_times(yard):
    save = """sh -c 'trap "echo step-7 > $GPUYARD_OUTPUT/saved; exit 0" USR1; while :; do sleep 0.1; done'; :"""
    fields = {"resources": Resources(time_limit_s=60), "checkpoint": Checkpoint("USR1", 58, requeues=1)}
    record = yard.submit(
        yard.job("resumes", f'cat "$GPUYARD_OUTPUT/saved" 2> /dev/null || {{ {save}; }}', **fields),
        yard.job("endless", f"echo try $GPUYARD_ATTEMPT; trap 'exit 0' USR1; {LOOP}", **fields),
    )

    assert states(yard.finish(record)) == {"resumes": "succeeded", "endless": "timed_out"}
    assert yard.log(record, "resumes").endswith("gpuyard: attempt 2 of job resumes\nstep-7\n")
    assert [line for line in yard.log(record, "endless").splitlines() if "try" in line] == ["try 1", "try 2"]


def test_a_cancelled_job_is_cancelled_though_it_exits_with_0_and_its_secret_shows_nowhere(yard, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    script = f"""trap 'exit 0' TERM; printf %s "$TOKEN" > "$GPUYARD_OUTPUT/seen"; {HOLD}"""
    record = yard.submit(yard.job("first", script, secrets=("TOKEN",)), yard.job("second", "true"), at_once=1)
    yard.held(record, "first")
    work = Path(record.work)
    shown = [docker("inspect", *yard.containers(record)), Path(f"/proc/{yard.driver(record)}/environ").read_text()]
    shown.append(subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, errors="replace").stdout)
    mode = (work / "jobs/first/secrets.sh").stat().st_mode & 0o777
    assert "its turn" in yard.tasks(record)["second"].reason

    yard.client.cancel(record)

    assert states(yard.finish(record)) == {"first": "cancelled", "second": "cancelled"}
    assert (work / "results/first/seen").read_text() == SECRET
    assert mode == 0o600
    assert not [text for text in shown if "planted-S3cret" in text]
    files = (path for path in work.parents[1].rglob("*") if path.is_file())
    assert [path.name for path in files if b"planted-S3cret" in path.read_bytes()] == ["seen"]


def test_servers_on_the_same_port_are_each_reached_from_this_machine(yard):
    serve = f"""
        echo "$GPUYARD_JOB_ID" > /tmp/index.html; httpd -p 8000 -h /tmp
        echo "http://${{GPUYARD_ADDRESS:?}}:8000/" > "$GPUYARD_OUTPUT/.endpoint"; {HOLD}"""
    record = yard.submit(yard.job("a", serve), yard.job("b", serve, options={"docker": ("-p", "127.0.0.1::8000")}))
    until(lambda: all(task.endpoint for task in yard.tasks(record).values()))

    for name, task in yard.tasks(record).items():
        assert (urlsplit(task.endpoint).hostname == "127.0.0.1") == (name == "b")
        connection = http.client.HTTPConnection(urlsplit(task.endpoint).netloc, timeout=20)
        connection.request("GET", "/")
        assert connection.getresponse().read().decode() == f"gpuyard-{record.id}-{name}\n"
        connection.close()


def test_a_second_submission_starts_no_second_driver_but_replaces_a_dead_one(yard):
    record = yard.submit(yard.job("first", f"{HOLD}; echo done"), yard.job("next", "echo once", after=("first",)))
    backend, driver = Docker(Local(), record.target), yard.driver(record)
    yard.held(record, "first")
    backend.submit(record, backend.render(record, {}), {})
    assert yard.driver(record) == driver
    assert os.getsid(driver) != os.getsid(0)

    yard.kill_driver(record)
    backend.submit(record, backend.render(record, {}), {})
    assert yard.has_driver(record)
    yard.let_go(record, "first")

    assert states(yard.finish(record)) == {"first": "succeeded", "next": "succeeded"}
    assert (yard.log(record, "first"), yard.log(record, "next")) == ("holding\ndone\n", "once\n")


def test_what_happened_while_all_our_processes_were_dead_is_reported_truly(yard):
    names = ("fails", "stopped", "removed", "lives")
    record = yard.submit(*(yard.job(name, f"trap 'exit 0' TERM; {HOLD}; echo last; exit 4") for name in names))
    until(lambda: set(states(yard.tasks(record)).values()) == {"running"})
    for name in names:
        yard.held(record, name)
    yard.kill_driver(record, with_clients=True)
    yard.let_go(record, "fails")
    docker("stop", f"gpuyard-{record.id}-stopped")
    docker("rm", "--force", f"gpuyard-{record.id}-removed")
    docker("wait", f"gpuyard-{record.id}-fails")

    tasks = yard.tasks(record)

    assert states(tasks) == {"fails": "failed", "stopped": "failed", "removed": "failed", "lives": "running"}
    assert "stopped by a signal" in tasks["stopped"].reason
    assert "removed" in tasks["removed"].reason
    yard.let_go(record, "lives")
    assert yard.finish(record)["lives"].exit_code == 4
    assert yard.log(record, "fails").endswith("last\n")
    assert yard.log(record, "lives").endswith("last\n")


def test_runs_never_share_a_simulated_gpu_even_after_a_driver_dies(yard, tmp_path, monkeypatch):
    real = shutil.which("docker")
    stand_in = simulate(tmp_path, monkeypatch, *[Card("t4")] * 3) / "docker"
    # The engine has no GPUs, so each device is /dev/null, and --gpus becomes a variable and the driver's library.
    given = f"--volume={stand_in}:/usr/lib64/libcuda.so.1:ro"
    stand_in.write_text(
        "#!/bin/sh\nfor word; do shift; case $word in\n"
        '--device=/dev/nvidia*) word="--device=/dev/null:${word#*=}" ;; --gpus=*)\n'
        f'set -- "$@" {given}; word="--env=ASKED=${{word#*=}}" ;; esac\n'
        f'set -- "$@" "$word"; done\nexec {real} "$@"\n'
    )
    stand_in.chmod(0o755)

    def submit(count, *choice):
        fields = {"resources": Resources(gpus_per_node=count), "placement": Placement(gpus=choice)}
        return yard.submit(yard.job("train", f'echo "$ASKED"; {HOLD}', **fields))

    def gpus_of(record):
        yard.held(record, "train")
        return set(yard.log(record, "train").split('"')[1].removeprefix("device=").split(","))

    first = submit(2)
    taken = gpus_of(first)
    yard.kill_driver(first, with_clients=True)
    waits, fits = submit(1, 0, 1), submit(1)

    assert len(taken | gpus_of(fits)) == 3
    until(lambda: f"gpuyard-{first.id}-train" in yard.tasks(waits)["train"].reason)
    assert yard.tasks(waits)["train"].state == "pending"
    yard.let_go(first, "train")
    assert gpus_of(waits) < taken
    (node,) = yard.client.nodes(TARGET)
    assert (node.available, node.gpus, node.gpu_types) == (True, 3, ["t4"])


def test_what_the_machine_lacks_is_refused_before_anything_starts(yard, tmp_path, monkeypatch):
    simulate(tmp_path, monkeypatch, Card("t4"))
    wants = {"resources": Resources(gpus_per_node=2, cpus_per_task=9999), "mounts": (Mount(f"{tmp_path}/no", "/in"),)}

    with pytest.raises(GpuyardError, match=r"(?s)9999 CPUs.*/no does not exist.*2 GPUs, but \S+ has 1"):
        yard.submit(yard.job("fine", "true"), yard.job("greedy", "true", **wants))

    assert not (tmp_path / "no").exists()
    assert not list(tmp_path.rglob("output.log"))


def test_a_missing_image_a_bad_option_and_a_dead_engine_are_named(yard, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        absent = f"127.0.0.1:{closed.getsockname()[1]}/absent:1"
        jobs = yard.job("a", "true", image=absent), yard.job("b", "true", options={"docker": ("--nonsense=1",)})
        tasks = yard.finish(yard.submit(*jobs))

    assert states(tasks) == {"a": "failed", "b": "failed"}
    assert tasks["a"].reason.startswith(f"Docker has no image {absent}, and could not pull it")
    assert "--nonsense" in tasks["b"].reason
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
        with pytest.raises(GpuyardError, match=r"engine on \S+ does not answer"):
            yard.submit(yard.job("c", "true"))


class AsAnotherUser:
    """Stands for another machine, where the user is not root and has only python3."""

    def __init__(self, group):
        self._argv = ["setpriv", "--reuid=54321", "--regid=54321", f"--groups={group}", "sh", "-c", READER]

    def execute(self, script, stdin=b"", timeout=120, live=False):
        return through(self._argv, f"cd /; export PATH=/usr/bin:/bin HOME=/none\n{script}", stdin, timeout, live)


def test_a_job_runs_as_its_user_with_a_name_and_a_home(tmp_path, image):
    as_root = os.getuid() == 0
    if as_root and not Path("/var/run/docker.sock").stat().st_gid:
        pytest.skip("only root may use this engine")
    user = 54321 if as_root else os.getuid()
    yard = Yard(tmp_path, image, AsAnotherUser(Path("/var/run/docker.sock").stat().st_gid) if as_root else None)
    script = 'id -u; [ "$(whoami)" = "$USER" ] && touch ~/file "$GPUYARD_OUTPUT/file" && grep CapEff /proc/self/status'
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user, -1)
        jobs = yard.job("own", script), yard.job("root", "id -u", options={"docker": ("--user", "0")})
        try:
            record = yard.submit(*jobs, target=Target("docker", folder=folder))
            assert states(yard.finish(record)) == {"own": "succeeded", "root": "succeeded"}
            assert yard.log(record, "own") == f"{user}\nCapEff:\t0000000000000000\n"
            assert yard.log(record, "root") == "0\n"
            assert Path(record.work, "results/own/file").stat().st_uid == user
        finally:
            yard.close()


def test_an_interactive_job_has_the_terminal(yard):
    job = yard.job("shell", 'test -t 0 && read -r line && exit "$line"', secrets=("TOKEN",))
    record, request, _ = yard.client.prepare(Run("test", (job,), labels={"interactive": "true"}), TARGET, ask=True)
    record.create()
    yard.records.append(record)
    ours, theirs = pty.openpty()
    try:
        argv = Docker(Local(), record.target).interactive(record, request, {"TOKEN": SECRET})
        os.write(ours, b"6\n")
        assert subprocess.run(argv, stdin=theirs, stdout=theirs, timeout=60).returncode == 6
    finally:
        os.close(ours)
        os.close(theirs)

    assert not list(Path(record.work).rglob("secrets.sh"))
    assert yard.finish(record)["shell"].exit_code == 6


@pytest.mark.slow
def test_jobs_share_folders_wait_for_any_end_and_continue_a_run(yard, tmp_path):
    sweep_graph.check_sharing_and_continuing(yard.client, TARGET, tmp_path, image=yard.image)
    sweep_graph.check_that_a_cancel_stops_what_waits_for_any_end(yard.client, TARGET, image=yard.image)


def test_the_contract_of_every_backend(yard, image, tmp_path):
    check_the_life_of_runs(yard.client, TARGET, tmp_path, image=image)
