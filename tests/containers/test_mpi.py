"""Real Open MPI 5 and MPICH on two nodes: the tasks are one program, or the job fails."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuyard.lab.cluster import USER

NODES = ("compute-01", "compute-02")
OPEN_MPI, MPICH = "libmpi.so.40", "libmpich.so.12"
TOGETHER = ["rank 0 of 2", "rank 1 of 2"]
PROGRAM = """
import ctypes, sys, time
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
world = 0x44000000 if "mpich" in sys.argv[1] else ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
rank, size = ctypes.c_int(), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
mpi.MPI_Comm_size(world, ctypes.byref(size))
mpi.MPI_Barrier(world)
print(f"rank {rank.value} of {size.value}", flush=True)
time.sleep(int(sys.argv[2]))
mpi.MPI_Finalize()
"""


@pytest.fixture(scope="module", autouse=True)
def _libraries(lab):
    install = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends libopenmpi40 libmpich12"
    with ThreadPoolExecutor() as pool:
        for done in pool.map(lambda node: lab.run(node, install, timeout=600), NODES):
            assert done.ok, done.complaint


@pytest.fixture
def submit(gpuyard):
    def run(library, *options, sleep=0):
        where = ["--host=controller", f"--nodelist={','.join(NODES)}", "--memory=500M", "--wait", "--format=json"]
        done = gpuyard("submit", *where, *options, "--", "python3", "-c", PROGRAM, library, sleep)
        status = json.loads(done.stdout)
        log = gpuyard("logs", status["id"]).stdout
        print(log)
        ranks = sorted(line for line in log.splitlines() if line.startswith("rank "))
        return status["state"], ranks, status["tasks"][0]["reason"]

    return run


@contextlib.contextmanager
def moved_away(slurm, pattern):
    for node in NODES:
        slurm.sh(f"for file in {pattern}; do mv $file $file.kept; done", node)
    try:
        yield
    finally:
        for node in NODES:
            slurm.sh(f"for file in {pattern}.kept; do mv $file ${{file%.kept}}; done", node)


@pytest.fixture
def site_default(slurm):
    """site_default(TYPE) has `scontrol show config` say so to the jobs on NODES."""

    def pretend(kind):
        script = f"""#!/bin/sh\n/usr/bin/scontrol "$@" | sed 's/^\\(MpiDefault *= \\).*/\\1{kind}/'\n"""
        for node in NODES:
            slurm.sh(f"install /dev/stdin /usr/local/bin/scontrol << 'END'\n{script}END", node)

    yield pretend
    for node in NODES:
        slurm.sh("rm -f /usr/local/bin/scontrol", node)


def test_a_plain_srun_is_one_program_on_a_cluster_that_we_provision(slurm, alice):
    alice.check_output("printf %s > ranks.py", PROGRAM)

    said = slurm.sh(f"srun --nodelist={','.join(NODES)} --mem=500M python3 ranks.py {OPEN_MPI} 0", user=USER)

    assert sorted(said.splitlines()) == TOGETHER


def test_the_launcher_starts_open_mpi_as_one_program(submit):
    assert submit(OPEN_MPI, "--launcher=mpi")[:2] == ("succeeded", TOGETHER)


def test_open_mpi_is_one_program_in_a_container(submit, image_uri, registry, runtime, monkeypatch):
    for name, value in registry.environment.items():
        monkeypatch.setenv(name, value)
    # The image has only busybox, and borrows the node's Python and libraries.
    mounts = [f"--mount={path}:{path}:ro" for path in ("/usr", "/lib", "/lib64", "/etc/alternatives")]

    result = submit(OPEN_MPI, "--launcher=mpi", f"--runtime={runtime}", f"--image={image_uri}", *mounts)

    assert result[:2] == ("succeeded", TOGETHER)


@pytest.mark.parametrize("kind", ["pmi2", "none"])
def test_singletons_are_stopped_at_once(submit, kind):
    state, _, reason = submit(OPEN_MPI, "--launcher=mpi", f"--srun=--mpi={kind}", sleep=3600)

    assert state == "failed" and "MPI cannot find the job's other tasks" in reason


def test_singletons_fail_a_job_without_the_launcher_too(submit):
    state, ranks, reason = submit(OPEN_MPI, "--srun=--mpi=none")

    assert (state, ranks) == ("failed", ["rank 0 of 1"] * 2) and "MPI cannot find" in reason


def test_mpich_fails_under_pmix_and_is_told_the_option_with_which_it_works(submit):
    state, ranks, reason = submit(MPICH, "--launcher=mpi")

    assert (state, ranks) == ("failed", []) and "MPICH and Intel MPI need --srun=--mpi=pmi2" in reason
    assert submit(MPICH, "--launcher=mpi", "--srun=--mpi=pmi2")[:2] == ("succeeded", TOGETHER)


def test_a_site_without_a_default_gets_pmix_and_else_pmi2(submit, slurm, site_default, gpuyard):
    site_default("(null)")
    show = ["submit", "--host=controller", f"--nodelist={','.join(NODES)}", "--memory=100M", "--launcher=mpi", "--wait"]

    assert submit(OPEN_MPI, "--launcher=mpi")[:2] == ("succeeded", TOGETHER)
    with moved_away(slurm, "/usr/lib/*/pmix2/lib/libpmix.so.2"):
        assert gpuyard(*show, "printenv", "SLURM_MPI_TYPE").stdout.split() == ["pmi2"] * 2
