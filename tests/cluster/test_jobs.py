"""The job commands, from outside the lab and over SSH, on a Slurm without accounting."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import click
import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.records import new_id
from gpuyard.core.run import Array, Job, Resources, Run, Target
from gpuyard.target.transports import CommandResult
from gpuyard.target.transports.base import archive
from tests.cluster.slurm import eventually

ROOT = Path(__file__).parents[2]
TARGET = Target(host="controller")
SMALL = Resources(memory_mib=100)
HOG = "import time; held = b'x' * 600_000_000; time.sleep(5)"
# Exits with 0 when it is told to stop, as a well-mannered training loop does.
POLITE = "trap 'exit 0' TERM; echo at work; while :; do sleep 1; done"


@pytest.fixture(scope="module")
def submit(gpuyard):
    runs = []

    def submit(*args, **options):
        done = gpuyard("submit", "--host=controller", "--memory=100M", *args, **options)
        assert done.returncode == 0
        runs.append(done.stdout.strip())
        return runs[-1]

    yield submit
    gpuyard("cancel", *runs)


@pytest.fixture(scope="module")
def status(gpuyard):
    return lambda run, *args: json.loads(gpuyard("status", run, "--format=json", *args).stdout)


@pytest.fixture(scope="module", autouse=True)
def overdue(submit):
    """Slurm's shortest limit is a minute, which passes while the other tests run."""
    return submit("--time=1", "--nodelist=compute-02", "--", "sh", "-c", POLITE)


@pytest.fixture
def client(gpuyard, monkeypatch):
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    return Client(gpuyard.home)


@pytest.fixture
def forgotten(client):
    """The status of a run's twin, which has the same work folder but which Slurm has never heard of."""

    def forgotten(run):
        twin_id = new_id()
        twin = replace(client.records.find(run), id=twin_id, folder=client.records.folder(twin_id))
        twin.create()
        found = client.status(twin).deciding
        shutil.rmtree(twin.folder)
        return found.state, found.exit_code

    return forgotten


@pytest.mark.every_release
def test_two_nodes_get_their_gpus_ranks_and_text_unchanged(gpuyard, status, forgotten):
    text = "a  'b' \"$c\" `d` \\ %j {{ e }} é\n#SBATCH -N 9"
    script = 'echo "$RANK/$WORLD_SIZE $(nvidia-smi -L | wc -l) $(getent hosts $MASTER_ADDR | grep -cm1 .)"; '
    script += '[ $RANK = 1 ] || printf "<%s><%s>\\n" "$TEXT" "$0" > said.$GPUYARD_RUN_ID'

    done = gpuyard(
        *("submit", "--host=controller", "--wait", "--format=json", "--nodes=2", "--gpus=2", "--launcher=ranks"),
        *("--env", f"TEXT={text}", "--", "sh", "-c", script, text),
    )

    result = json.loads(done.stdout)
    assert (done.returncode, result["state"], result["exit_code"]) == (0, "succeeded", 0)
    assert {"0/2 2 1", "1/2 2 1"} <= set(gpuyard("logs", result["id"]).stdout.splitlines())
    assert f"<{text}><{text}>" in gpuyard("submit", "--host=controller", "--wait", "cat", f"said.{result['id']}").stdout
    assert forgotten(result["id"]) == ("succeeded", 0)


def test_each_node_knows_its_own_name(gpuyard):
    done = gpuyard(
        "submit", "--host=controller", "--wait", "--nodelist=compute-[01,03]", "bash", "-c", "echo $HOSTNAME"
    )

    assert sorted(done.stdout.split()) == ["compute-01", "compute-03"]


def test_one_failed_task_stops_the_rest_and_gives_its_exit_code(gpuyard, submit, status, forgotten):
    run = submit("--nodelist=compute-[01,03]", "sh", "-c", "[ $GPUYARD_RANK = 0 ] && exec sleep 600; sleep 1; exit 3")

    result = status(run, "--wait")

    assert (result["state"], result["exit_code"], result["reason"]) == ("failed", 3, "task 1 on compute-03 failed")
    assert gpuyard("status", run).returncode == 1
    assert forgotten(run) == ("failed", 3)


def test_a_job_that_outgrows_its_memory_is_out_of_memory(submit, status, forgotten):
    run = submit("python3", "-c", HOG)

    result = status(run, "--wait")

    assert result["state"] == "out_of_memory"
    assert re.search(
        r"on compute-0\d \(limit 100 MiB, peak (9\d|10\d) MiB\). Ask for more with --memory", result["reason"]
    )
    assert forgotten(run)[0] == "out_of_memory"


def test_a_waiting_job_says_why_and_a_cancelled_one_is_never_a_success(gpuyard, submit, status, forgotten):
    running = submit("--nodelist=compute-03", "--exclusive", "sh", "-c", POLITE)
    eventually(lambda: "at work" in gpuyard("logs", running).stdout)
    waiting = submit("--nodelist=compute-03", "--exclusive", "true")

    eventually(lambda: "to come free (Resources)" in status(waiting)["reason"])
    assert status(running)["state"] == "running"
    assert gpuyard("cancel", waiting, running[-5:]).returncode == 0

    assert [status(run, "--wait")["state"] for run in (waiting, running)] == ["cancelled", "cancelled"]
    assert forgotten(running)[0] == "cancelled"
    assert forgotten(waiting) == ("cancelled", None)


def test_a_program_that_exits_with_0_when_only_its_step_is_stopped_has_not_succeeded(gpuyard, submit, status, slurm):
    run = submit("sh", "-c", POLITE)
    eventually(lambda: "at work" in gpuyard("logs", run).stdout)

    slurm.sh(f"scancel --signal=TERM {status(run)['tasks'][0]['scheduler_id']}.0")

    assert status(run, "--wait")["state"] == "cancelled"


def test_a_request_that_no_node_can_meet_is_refused_with_what_they_have(gpuyard, lab):
    done = gpuyard("submit", "--host=controller", "--gpus=16", "true")

    largest = max(len(lab.machine(node).cards) for node in lab.nodes())
    assert done.returncode == 1 and f"the largest node in the cluster has {largest}." in done.stderr
    assert json.loads(gpuyard("list", "--format=json").stdout)["runs"][0]["state"] == "failed"


def test_a_work_folder_that_the_nodes_cannot_see_is_named(submit, status):
    result = status(submit("--folder=/var/tmp/only-here", "true"), "--wait")

    assert result["state"] == "failed" and "Does every node see that folder?" in result["reason"]


def test_a_secret_reaches_the_job_and_nothing_else(gpuyard, submit, status, slurm):
    env = {"TOKEN": "planted-'s3cret"}
    job = ["--secret=TOKEN", "--sbatch=--hold", "sh", "-c", 'echo "${#TOKEN}"']
    shown = gpuyard("submit", "--dry-run", *job, env=env).stdout
    run = submit(*job, env=env)

    holders = slurm.sh("grep -rl planted- /home /var/lib/slurm /var/log/slurm | xargs stat -c '%a %n'")
    assert holders == f"600 {status(run)['work']}/jobs/sh/secrets.sh"
    slurm.sh(f"scontrol release {status(run)['tasks'][0]['scheduler_id']}")
    assert status(run, "--wait")["state"] == "succeeded"
    assert gpuyard("logs", run).stdout == "15\n"
    assert not slurm.lab.run("controller", "grep -rl planted- /home").ok
    assert "planted-" not in shown + "".join(path.read_text() for path in gpuyard.home.rglob("*.json"))


@pytest.mark.every_release
def test_a_failure_skips_only_what_waits_for_it_and_an_array_has_a_state_for_each_task(client):
    sweep = ("sh", "-c", "echo index $GPUYARD_ARRAY_INDEX; exit $((GPUYARD_ARRAY_INDEX == 1 ? 7 : 0))")
    jobs = (
        Job("first", ("true",), resources=SMALL),
        Job("sweep", sweep, resources=SMALL, array=Array(3, limit=2), after=("first",)),
        Job("beside", ("true",), resources=SMALL, after=("first",)),
        Job("report", ("true",), resources=SMALL, after=("sweep", "beside")),
    )
    record = client.submit(Run("graph", jobs), TARGET)

    found = client.wait(record)

    assert [(task.label, task.state, task.exit_code) for task in found.tasks] == [
        ("first", "succeeded", 0),
        ("sweep[0]", "succeeded", 0),
        ("sweep[1]", "failed", 7),
        ("sweep[2]", "succeeded", 0),
        ("beside", "succeeded", 0),
        ("report", "skipped", None),
    ]
    assert b"".join(client.log(record, "sweep", 2)) == b"index 2\n"


def test_a_refused_job_takes_the_rest_of_its_run_out_of_the_queue(client, slurm):
    jobs = (
        Job("accepted", ("sleep", "600"), resources=SMALL),
        Job("huge", ("true",), resources=Resources(nodes=2, gpus_per_node=99)),
    )

    with pytest.raises(GpuyardError, match='Slurm refused the job "huge"'):
        client.submit(Run("graph", jobs), TARGET)

    eventually(lambda: "accepted" not in slurm.sh("squeue --noheader --format=%j"))


def test_a_connection_lost_during_submission_queues_nothing_twice(client, gpuyard, slurm):
    class Lossy:
        lost = 0

        def execute(self, script, stdin=b"", **options):
            reply = client.transport(TARGET).execute(script, stdin, **options)
            if stdin and not self.lost:
                self.lost += 1
                # As if it broke between sbatch and the note of its answer.
                slurm.sh("rm /home/alice/.local/share/gpuyard/work/*/jobs/once/id")
                return CommandResult(None, errors="Broken pipe")
            return reply

    record = Client(gpuyard.home, Lossy()).submit(Run("once", (Job("once", ("true",), resources=SMALL),)), TARGET)

    assert slurm.sh("squeue --noheader --states=all --format=%j").count(record.id) == 1
    assert client.wait(record).state == "succeeded"


def test_a_target_that_does_not_answer_gives_unknown_and_records_nothing(gpuyard, submit, status):
    run = submit("true")

    done = gpuyard("status", run, env={"GPUYARD_SSH": "sh -c 'echo no route >&2; exit 255'"})

    assert done.returncode == 1 and "unknown" in done.stdout and "no route" in done.stdout
    assert status(run, "--wait")["state"] == "succeeded"


def test_on_a_login_node_a_job_starts_in_the_current_folder_and_can_submit_another(client, alice):
    sources = {"gpuyard": ROOT / "gpuyard", "click": Path(click.__file__).parent}
    sources["ansible_collections/gpuyard/cluster/plugins"] = ROOT / "plugins"
    files = {
        f"{name}/{path.relative_to(folder)}": path.read_bytes()
        for name, folder in sources.items()
        for path in (*folder.rglob("*.py"), *folder.rglob("*.sh"))
    }
    files["__main__.py"] = b"from gpuyard.cli import main; main()"
    assert client.transport(TARGET).execute("mkdir -p tool 'my 100% code' && tar -xC tool", archive(files)).code == 0
    submit = "python3 /home/alice/tool submit --wait --memory=100M"

    said = alice.check_output(
        f"cd 'my 100% code' && INHERITED=yes {submit} --gpus=1 {submit} --nodes=2 "
        "sh -c 'echo $PWD, $INHERITED, ${CUDA_VISIBLE_DEVICES-no GPU}'"
    )

    assert said.splitlines().count("/home/alice/my 100% code, yes, no GPU") == 2


@pytest.mark.slow
def test_a_job_that_stops_politely_at_its_time_limit_has_timed_out(overdue, status, forgotten):
    assert status(overdue, "--wait")["state"] == "timed_out"
    assert forgotten(overdue)[0] == "timed_out"


@pytest.mark.every_release
def test_mpi_gets_pmix_where_it_loads_and_else_pmi2(gpuyard, slurm):
    # Debian 12 lists the plugin, which lacks its library there.
    loads = slurm.release != "22.05"
    options = ["--host=controller", "--memory=100M", "--nodes=2", "--launcher=mpi", "--wait"]

    done = gpuyard("submit", *options, "printenv", "SLURM_MPI_TYPE")

    assert ("MpiDefault=pmix" in slurm.sh("cat /etc/slurm/slurm.conf")) == loads
    assert (done.returncode, done.stdout.split()) == (0, ["pmix" if loads else "pmi2"] * 2)
