"""A job's record stays true, and refusals come at once, on two real clusters behind one slurmdbd."""

import signal
import time
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.run import Array, Job, Placement, Resources, Run, Target
from gpuyard.monitor.monitor import read_cluster
from tests.cluster.slurm import eventually
from tests.support.backend_contract import check_the_life_of_runs
from tests.support.messages import logged
from tests.support.slurm_site import MAX_ARRAY, MAX_JOBS, USER, slurm_site

HERE = Target("slurm", "login")
FAR = replace(HERE, cluster="far")
HELD = {"sbatch": ("--hold",)}
TOKEN = {"TOKEN": "planted-t0ken"}
# What the real programs print, for the times that a test cannot wait for.
FORGOTTEN = {"squeue": "exit 0"}
NO_ACCOUNTS = {"sacct": "echo 'Slurm accounting storage is disabled' >&2; exit 1"}
# The real programs, with a port on which nothing listens.
SQUEUE_CUT_OFF = {"squeue": 'SLURM_CONF=/tmp/cut.conf exec /usr/bin/squeue "$@"'}
SACCT_CUT_OFF = {"sacct": 'SLURM_CONF=/tmp/cut.conf exec /usr/bin/sacct "$@"'}


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=[slow("debian12"), "debian13"])
def site(request):
    with slurm_site(request.param) as started:
        started.run(
            "{ sed 's/^SlurmctldPort=.*/SlurmctldPort=1/' /etc/slurm/slurm.conf;"
            "echo AccountingStoragePort=1; echo MessageTimeout=1; } > /tmp/cut.conf"
        )
        yield started


@pytest.fixture
def said():
    return logged()


@pytest.fixture
def client(site, tmp_path, said):
    yield Client(tmp_path, site)
    site.run(f"scancel --user={USER}; scancel --clusters=far --user={USER}", "root")
    eventually(lambda: not queue(site) and not queue(site, "--clusters=far"))


def client_with(site, client, programs):
    """A client of the same records, for which scripts stand in for these programs."""
    folder = site.run("mktemp -d")
    for name, script in programs.items():
        site.execute(f"cat > {folder}/{name}; chmod +x {folder}/{name}", f"#!/bin/sh\n{script}\n".encode())
    return Client(client.records.home, site.with_environment(PATH=f"{folder}:/usr/bin:/bin"))


def run(script="true", **more):
    return Run("r", (Job("a", ("sh", "-c", script), **more),))


def queue(site, options=""):
    return site.run(f"squeue --me --noheader --format=%F {options}").split()


def slurm_id(site, record):
    return site.run(f"cat {record.work}/jobs/a/id")


def has_secret(site, record):
    return site.execute(f"test -e {record.work}/jobs/a/secrets.sh").code == 0


def until(client, record, condition=lambda status: not status.state.active):
    for status in client.watch(record, time.monotonic() + 120):
        if condition(status):
            return status
    raise AssertionError(status)


def accounted(site, job, state):
    """The end of a job that never started may reach the accounts ahead of its name and folder."""
    command = f"sacct --noheader --parsable2 --allocations --jobs={job} --format=State,WorkDir"
    eventually(lambda: (row := site.run(command)).startswith(state) and "/jobs/" in row, 120)


@pytest.mark.parametrize(
    ("more", "state"),
    [({}, "running"), ({"options": HELD, "array": Array(2)}, "pending")],
)
def test_a_renamed_job_is_found_keeps_its_secret_and_is_cancelled(site, client, more, state):
    record = client.submit(run("sleep 300", secrets=("TOKEN",), **more), HERE, TOKEN)
    until(client, record, lambda status: status.state == state)

    site.run(f"scontrol update JobId={slurm_id(site, record)} 'JobName=my|own name'")

    assert client.status(record).state == state and has_secret(site, record)
    assert client.cancel(record).state == "cancelled"
    assert not queue(site) and not has_secret(site, record)


def test_a_job_that_has_got_our_id_is_not_ours(site, client):
    record = client.submit(run(options=HELD), HERE)
    ours, other = slurm_id(site, record), site.run("sbatch --parsable --hold --chdir=/tmp --wrap true")
    site.run(f"scontrol update JobId={ours} JobName=gone; scancel {ours}; echo {other} > {record.work}/jobs/a/id")
    client = client_with(site, client, NO_ACCOUNTS)

    assert client.status(record).state == "unknown"
    client.cancel(record)

    assert queue(site) == [other]


def test_the_secret_of_a_job_that_slurm_has_lost_goes_but_not_while_slurm_is_silent(site, client):
    record = client.submit(run(options=HELD, secrets=("TOKEN",)), HERE, TOKEN)
    # Under another name and id, Slurm's memory of it is as good as gone.
    ours = slurm_id(site, record)
    site.run(f"scontrol update JobId={ours} JobName=gone; scancel {ours}; echo 999999 > {record.work}/jobs/a/id")

    assert client_with(site, client, SQUEUE_CUT_OFF).status(record).state == "unknown" and has_secret(site, record)
    assert client_with(site, client, NO_ACCOUNTS).status(record).state == "unknown" and not has_secret(site, record)


def test_a_job_that_ours_submits_from_its_folder_is_not_ours(site, client):
    record = client.submit(run(options=HELD), HERE)
    child = site.run(f"cd {record.work}/jobs/a && sbatch --parsable --hold --wrap true")

    assert client.cancel(record).state == "cancelled"
    assert queue(site) == [child]


def test_the_accounts_know_a_renamed_job(site, client):
    record = client.submit(run("sleep 300", options=HELD), HERE)
    job = slurm_id(site, record)
    site.run(f"scontrol update JobId={job} JobName=other && scancel {job}")
    accounted(site, job, "CANCELLED")

    assert client_with(site, client, FORGOTTEN).status(record).state == "cancelled"


@pytest.mark.parametrize("by", [slow("gpuyard"), "scancel"])
def test_the_tasks_of_a_cancelled_array_are_cancelled(site, client, by):
    client = client_with(site, client, NO_ACCOUNTS)
    record = client.submit(run("sleep 300", array=Array(4, 1)), HERE)
    until(client, record, lambda status: status.state == "running")

    client.cancel(record) if by == "gpuyard" else site.run("scancel --me")

    assert until(client, record).counts == {"cancelled": 4}


def test_one_cancelled_task_of_a_sparse_array(site, client):
    client = client_with(site, client, NO_ACCOUNTS)
    script = "exit $((GPUYARD_ARRAY_INDEX == 9))"
    record = client.submit(run(script, array=Array(3, numbers=(2, 5, 9)), options=HELD), HERE)
    job = slurm_id(site, record)

    site.run(f"scancel {job}_5 && scontrol release {job}")

    status = until(client, record)
    assert {task.index: task.state for task in status.tasks} == {2: "succeeded", 5: "cancelled", 9: "failed"}
    assert str(status).startswith("failed with exit code 1: a[9]: ")


@pytest.mark.parametrize("kept_by_the_site", [False, slow(True)])
def test_a_job_whose_dependency_failed_is_skipped_and_leaves_the_queue(site, client, kept_by_the_site):
    first = site.run("sbatch --parsable --hold --chdir=/tmp --output=/dev/null --wrap false")
    options = {"sbatch": (f"--dependency=afterok:{first}",)}
    if kept_by_the_site:
        drop = 'for each; do shift; case $each in --kill-on*) ;; *) set -- "$@" "$each" ;; esac; done'
        client = client_with(site, client, {"sbatch": f'{drop}; exec /usr/bin/sbatch "$@"'})
    record = client.submit(run(options=options, secrets=("TOKEN",)), HERE, TOKEN)
    site.run(f"scontrol release {first}")
    eventually(lambda: "Never" in site.run(f"squeue -h -t all -j {slurm_id(site, record)} -o %r"))

    client.statuses([record], look_only=True)
    assert bool(queue(site)) == kept_by_the_site and has_secret(site, record)

    assert str(client.status(record)) == "skipped: a job that it waited for did not succeed"
    assert not queue(site) and not has_secret(site, record)


@pytest.mark.slow
def test_the_accounts_tell_a_failed_dependency_from_a_cancel(site, client):
    first = site.run("sbatch --parsable --hold --chdir=/tmp --output=/dev/null --wrap false")
    records = [client.submit(run(options={"sbatch": (f"--dependency=afterok:{first}",)}), HERE) for _ in range(2)]
    site.run(f"scancel {slurm_id(site, records[0])}; scontrol release {first}")
    for record in records:
        accounted(site, slurm_id(site, record), "CANCELLED")

    assert [each.state for each in client_with(site, client, FORGOTTEN).statuses(records)] == ["cancelled", "skipped"]


@pytest.mark.parametrize("outage", [SQUEUE_CUT_OFF, FORGOTTEN | SACCT_CUT_OFF], ids=["squeue", "sacct"])
def test_an_outage_is_no_end(site, client, outage):
    jobs = (Job("a", ("true",), options=HELD, secrets=("TOKEN",)), Job("b", ("true",), after=("a",)))
    record = client.submit(Run("r", jobs), HERE, TOKEN)

    status = client_with(site, client, outage).status(record)

    assert (status.reached, status.counts) == (False, {"unknown": 2}) and "could not be asked" in str(status)
    assert client.status(record).counts == {"pending": 2} and has_secret(site, record)


def test_a_job_that_was_removed_and_forgotten_loses_its_secret(site, client):
    record = client.submit(run(options=HELD, secrets=("TOKEN",)), HERE, TOKEN)
    site.run("scancel --me")

    assert client_with(site, client, FORGOTTEN | NO_ACCOUNTS).status(record).state == "unknown"
    assert not has_secret(site, record)


def test_what_the_submit_filter_says_is_shown_once(client, said):
    jobs = tuple(Job(name, ("true",), options={"sbatch": ("--comment=move",)}) for name in "ab")

    client.submit(Run("r", jobs), HERE)

    assert said == ["Slurm says: Your job was moved to the partition spot,", "Slurm says: where it may be preempted."]


@pytest.mark.parametrize("variable", [slow(None), "SLURM_CLUSTERS", slow("SBATCH_CLUSTERS")])
def test_a_job_runs_on_the_other_cluster_and_is_found_there_from_any_shell(site, client, variable):
    submitter = Client(client.records.home, site.with_environment(**{variable: "far"})) if variable else client
    script = 'echo "on $SLURM_CLUSTER_NAME${SLURM_CLUSTERS:-}"; sleep 300'
    record = client.records.load(submitter.submit(run(script), HERE if variable else FAR).id)
    later = Client(client.records.home, site.with_environment(SLURM_CLUSTERS="home"))

    eventually(lambda: b"".join(later.log(record, "a")) == b"on far\n")

    assert str(later.status(record)) == "running on f1" and not queue(site)
    assert later.cancel(record).state == "cancelled" and not queue(site, "--clusters=far")


def test_the_monitor_the_nodes_and_the_accounts_are_the_other_clusters(site, client):
    record = client.submit(run(options=HELD), FAR)

    seen = read_cluster(client, FAR)

    assert [node.name for node in seen.nodes] == [node.name for node in client.nodes(FAR)] == ["f1"]
    assert [job.name for job in seen.jobs] == [f"a.{record.id}"]
    site.run("scancel --clusters=far --me")
    forgetful = client_with(site, client, FORGOTTEN)
    eventually(lambda: forgetful.status(record).state == "cancelled", 120)


@pytest.mark.parametrize(
    ("wanted", "target", "words"),
    [
        (run(), replace(HERE, cluster="nope"), "'nope' can't be reached.*sacctmgr list clusters"),
        (run(), replace(HERE, cluster="home,far"), "one cluster"),
        (run(resources=Resources(nodes=5)), HERE, "asks for 5 nodes, but .* has 3"),
        (run(resources=Resources(nodes=2), placement=Placement("spot")), HERE, 'partition "spot" has 1'),
        (run(resources=Resources(gpus_per_node=1, gpu_type="h100")), HERE, 'no GPU of the type "h100".*: a100, l4'),
        (run(resources=Resources(gpus_per_node=1, gpu_type="A100")), HERE, 'no GPU of the type "A100".*: a100, l4'),
        (run(array=Array(MAX_ARRAY + 1)), HERE, f"MaxArraySize={MAX_ARRAY}"),
        (run(array=Array(2, numbers=(1, MAX_ARRAY))), HERE, f"MaxArraySize={MAX_ARRAY}"),
    ],
)
def test_what_could_never_run_is_refused_and_nothing_stays_queued(site, client, wanted, target, words):
    with pytest.raises(GpuyardError, match=words) as raised:
        client.submit(wanted, target)

    assert "may be queued" not in str(raised.value) and not queue(site)


def test_a_job_may_wait_for_nodes_that_are_down(client):
    assert client.status(client.submit(run(resources=Resources(nodes=3)), HERE)).state == "pending"


def arrays(count, size):
    return Run("r", tuple(Job(f"part{n}", ("true",), array=Array(size), options=HELD) for n in range(count)))


def test_a_sweep_above_max_job_count_is_refused_before_any_of_it_queues(site, client):
    before = queue(site, "--states=all")

    with pytest.raises(GpuyardError, match=f"450 tasks.*MaxJobCount={MAX_JOBS}"):
        client.submit(arrays(3, 150), HERE)

    assert sorted(queue(site, "--states=all")) == sorted(before)


def test_a_queue_that_others_have_filled_is_not_waited_for(site, client):
    site.run("sbatch --hold --array=1-150 --wrap true", "root")
    try:
        with pytest.raises(GpuyardError, match=f"MaxJobCount={MAX_JOBS}"):
            client.submit(arrays(2, 130), HERE)
    finally:
        site.run("scancel --user=root", "root")

    assert not queue(site)
    # sbatch says this once it has tried for two minutes.
    assert "submission failed" not in site.run(f"cat {client.records.find(None).work}/jobs/part1/tried/errors")


def test_a_sweep_above_a_submit_limit_is_withdrawn_and_the_limit_is_named(site, client):
    site.run(f"sacctmgr -i modify user {USER} set MaxSubmitJobs=5", "root")
    try:
        eventually(lambda: "MaxSubmitJobs=5" in site.run(f"scontrol show assoc_mgr users={USER} flags=assoc"))
        with pytest.raises(GpuyardError, match=r"AssocMaxSubmitJobLimit.*8 tasks.*MaxSubmitJobs=5"):
            client.submit(arrays(2, 4), HERE)
    finally:
        site.run(f"sacctmgr -i modify user {USER} set MaxSubmitJobs=-1", "root")
        eventually(lambda: "MaxSubmitJobs=5" not in site.run(f"scontrol show assoc_mgr users={USER} flags=assoc"))

    assert not queue(site)


@pytest.mark.parametrize("stop", [slow(signal.SIGINT), signal.SIGTERM])
def test_a_submission_that_is_stopped_halfway_is_withdrawn(site, client, said, stop):
    go = site.run("mktemp -u")
    halting = f'case "$*" in *part1*) until [ -e {go} ]; do sleep 0.1; done ;; esac; exec /usr/bin/sbatch "$@"'
    real = client_with(site, client, {"sbatch": halting}).transport(HERE)

    class Stopped:
        """As over SSH, the script goes on without its client."""

        def execute(self, script, stdin=b"", **options):
            if "submit.sh" not in script:
                return real.execute(script.replace("flock --wait", f"touch {go}; flock --wait"), stdin, **options)
            real.execute(f"cat > {go}.in; ({script}) < {go}.in > /dev/null 2>&1 &", stdin)
            eventually(lambda: queue(site))
            signal.raise_signal(stop)
            raise AssertionError("the signal did not interrupt")

    # Tests that run in the background ignore INT, and TERM must not end them.
    previous = signal.signal(stop, signal.default_int_handler if stop == signal.SIGINT else lambda *_: None)
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            Client(client.records.home, Stopped()).submit(arrays(3, 2), HERE)
    finally:
        signal.signal(stop, previous)

    record = client.records.find(None)
    assert not queue(site) and client.status(record).counts == {"cancelled": 6}
    assert record.id in said[0] and "part2." + record.id not in site.run("squeue -h -t all -o %j")


CRASH = """cat << END
Traceback (most recent call last):
[rank0]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB$1
[rank1]: RuntimeError: Connection closed by peer [10.0.0.1]:4
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
END
echo "ValueError: $TOKEN was refused"; exit 1"""


def test_a_crash_shows_its_error_but_no_secret(client):
    record = client.submit(run(CRASH, secrets=("TOKEN",)), HERE, TOKEN)

    reason = until(client, record).deciding.reason

    assert reason == "task 0 on n1 failed: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.mark.slow
def test_a_job_that_a_federation_moves_is_followed(site, client):
    site.run("sacctmgr -i add federation both clusters=home,far", "root")
    try:
        eventually(lambda: "Synced:Yes" in site.run("scontrol show federation"), 120)
        site.run("scontrol update PartitionName=main State=DOWN", "root")
        record = client.submit(run("sleep 300"), HERE)
        until(client, record, lambda status: status.state == "running")
        assert site.run("squeue --local --all --noheader --states=REVOKED --format=%T") == "REVOKED"

        assert str(client.status(record)) == "running on f1"
        alone = client_with(site, client, {"squeue": '/usr/bin/squeue "$@" | grep REVOKED'})
        assert alone.status(record).state.active
        assert client.cancel(record).state == "cancelled"
        assert until(client, client.submit(run(), FAR)).state == "succeeded"
    finally:
        site.run("scontrol update PartitionName=main State=UP; sacctmgr -i delete federation both", "root")


def test_the_contract_of_every_backend(client, tmp_path):
    check_the_life_of_runs(client, HERE, tmp_path)
