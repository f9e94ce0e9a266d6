"""A batch script gets from gpuyard what it gets from sbatch, and a launcher's processes get their CPUs."""

import re
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import Release
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuyard
from gpuyard.formats.command.sbatch import syntax
from tests.cluster.slurm import eventually

CONF = """\
ClusterName=test
SlurmctldHost=head
StateSaveLocation=/var/spool/state
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
GresTypes=gpu
DefMemPerCPU=10
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
NodeName=n1 NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=16 RealMemory=1000 Gres=gpu:a100:4
NodeName=n2 NodeAddr=127.0.0.2 Port=7002 Sockets=1 CoresPerSocket=16 RealMemory=1000 Gres=gpu:a100:4
PartitionName=main Nodes=n1 Default=YES DefaultTime=10
PartitionName=generous Nodes=n1 DefCpuPerGPU=3
PartitionName=wide Nodes=n[1-2]
"""
GRES = "NodeName=n[1-2] Name=gpu Type=a100 File=/dev/nvidia[0-3]\n"

pytestmark = pytest.mark.parametrize(
    "slurm_box", [pytest.param("debian12", marks=pytest.mark.slow), "debian13"], indirect=True, scope="session"
)


@pytest.fixture(scope="module")
def box(slurm_box):
    files = {"slurm.conf": CONF, "gres.conf": GRES}
    if slurm_box.release >= Release(24, 5):
        files["cgroup.conf"] = "CgroupPlugin=disabled\n"
    state, log = slurm_box.register(files, "n1")
    assert state == "IDLE", log
    yield slurm_box
    slurm_box.run("scancel", "--user=root")


@pytest.fixture(autouse=True)
def _box_as_host(box, tmp_path, monkeypatch):
    ssh = tmp_path / "ssh"
    ssh.write_text(f'for last; do :; done; exec docker exec -i {box._container.id} sh -c "$last"')
    monkeypatch.setenv("GPUYARD_SSH", f"sh {ssh}")
    monkeypatch.setenv("GPUYARD_HOST", "box")
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def sh(box, script, *arguments):
    code, output = box.run("sh", "-c", script, "sh", *arguments)
    assert code == 0, output
    return output


def submit(text, *arguments, **options):
    Path("job.sbatch").write_text(f"#!/bin/bash\n{text}\n")
    return gpuyard.submit(["job.sbatch", *arguments], **options)


def log_of(run):
    status, log = run.wait(timeout=120), "".join(run.logs())
    assert status.state == "succeeded", (status, log)
    return log


def number_of(box, run):
    return re.search(rf"^(\d+) .*{run.id}", sh(box, "squeue --noheader --format='%A %j'"), re.MULTILINE)[1]


@pytest.mark.parametrize(
    "lines",
    [
        "--nodes=2\n--gres=gpu:4\n--partition=wide\n--time=12:00:00",
        "-n 20 -p wide -c1 --mem-per-cpu 20 # a remark\n-t UNLIMITED --comment='a b'",
        "-N1-2 --part wide -G a100:2 --mem 0\n--mail-type=END,FAIL --no-requeue --nice=5 -x n2",
        "--tasks-per-node=2 --gpus-per-node=2 --cpus-per-gpu=2 --exclusive=user -t 5 -t 1-0",
    ],
    ids=["nodes", "tasks", "range", "gpus"],
)
def test_the_job_asks_for_what_it_would_under_sbatch(box, lines):
    text = "".join(f"#SBATCH {line}\n" for line in ["-H", *lines.split("\n")]) + "true\n#SBATCH --mem=900"
    ours = number_of(box, submit(text))
    theirs = sh(box, 'printf "%s\n" "#!/bin/bash" "$1" | sbatch --parsable', text).strip()

    def request(job):
        shown = dict(re.findall(r"(\S+?)=(\S*)", sh(box, f"scontrol show job {job}")))
        differing = ("JobId", "JobName", "SubmitTime", "LastSchedEval", "Command", "WorkDir", "StdOut", "StdErr")
        differing += ("AllocNode:Sid", "KillOInInvalidDependent")
        return {key: value for key, value in shown.items() if key not in differing}

    assert request(ours) == request(theirs)


@settings(max_examples=3)
@given(st.lists(st.text("ab \t'\"\\#=$é", max_size=8), min_size=15, max_size=15))
def test_a_value_is_read_as_sbatch_reads_it_or_is_refused(box, values):
    ours = {}
    for value in values:
        try:
            ours[value] = syntax.directives(f"#SBATCH --comment=x{value}", "job")[0].value
        except gpuyard.GpuyardError:
            continue
    read = """for value; do
        job=$(printf '#!/bin/sh\n#SBATCH --comment=x%s\n' "$value" | sbatch --parsable --hold 2> /dev/null) &&
            squeue --noheader --jobs="$job" --format='%k|' || echo 'refused|'
    done"""

    theirs = sh(box, read, *ours).split("|\n")[:-1]

    # Releases differ in whether a backslash keeps a space in a word.
    compared = [value for value in ours if not re.search(r"\\\s", value)]
    assert [ours[value] for value in compared] == [dict(zip(ours, theirs, strict=True))[value] for value in compared]


def test_an_array_runs_once_for_each_index_with_its_own_srun_and_files(box, tmp_path):
    text = """\
#SBATCH -J sweep --array=1,4 --ntasks=2 --time=2
#SBATCH --output=logs/%x-%3a.out --error=logs/%x-%3a.err
cd "$SLURM_SUBMIT_DIR"
echo "$SLURM_ARRAY_TASK_ID $1 $SIZE $(cat data)"
srun sh -c 'echo "task $SLURM_PROCID${GPUYARD_RANK:-}"' | sort
echo complaint >&2"""
    Path("data").write_text("copied")

    run = submit(text, "an argument", snapshot=True, env={"SIZE": "big"})

    log_of(run)
    said = "4 an argument big copied\ntask 0\ntask 1\n"
    assert [task.name for task in run.status().tasks] == ["sweep[1]", "sweep[4]"]
    assert sorted(run.logs(index=4)) == sorted(f"{said}complaint\n".splitlines(keepends=True))
    files = f"cd ~/.local/share/gpuyard/work/{run.id}/code/sweep/logs; cat sweep-004.out; echo; cat sweep-004.err"
    assert sh(box, files) == f"{said}\ncomplaint\n"


def test_a_script_on_the_host_is_read_there_and_its_failure_is_the_jobs(box):
    text = "#!/bin/sh\n#SBATCH -c 3 -D sub\necho $SLURM_CPUS_ON_NODE $PWD $SLURM_SUBMIT_DIR; exit 3\n"
    sh(box, 'mkdir -p ~/sub && printf %s "$1" > ~/far.sh', text)

    run = gpuyard.submit(["bash", "far.sh"], cpus=2)

    assert (run.wait(timeout=120).state, run.status().exit_code) == ("failed", 3)
    assert "".join(run.logs()) == "2 /root/sub /root\n"


def test_a_failed_step_fails_a_script_that_goes_on_without_looking(box):
    run = submit("#SBATCH -o /tmp/steps-%j\nsrun sh -c 'exit 3'\nsrun true\necho done")

    status = run.wait(timeout=120)

    assert (status.state, status.exit_code) == ("failed", 3) and "task 0 on n1 failed" in status.reason
    assert "done\n" in run.logs()
    assert "other way" in log_of(submit("#SBATCH -n 1\nsrun false || srun echo other way"))


def test_the_steps_of_a_script_without_exports_have_the_jobs_variables(box):
    text = "#SBATCH --export=NIL -n 1\nsrun /bin/sh -c 'echo $SIZE ${GPUYARD_OUTPUT##*/} ${PYTHONPATH##*/}'"

    assert log_of(submit(text, snapshot=True, env={"SIZE": "big"})) == "big job.sbatch files\n"


@pytest.mark.parametrize("tasks", ["-n 2", "--gpus=1 --ntasks-per-gpu=2"])
def test_the_steps_of_a_script_get_a_plugin_for_mpi_where_the_site_has_no_default(box, tasks):
    ranks = "sh -c 'echo rank ${PMIX_RANK:-$PMI_RANK}'"

    log = log_of(submit(f"#SBATCH {tasks}\nsrun {ranks}\nsrun --mpi=none {ranks}"))

    assert sorted(log.splitlines()) == ["rank", "rank", "rank 0", "rank 1"]


@pytest.mark.parametrize(
    "text",
    [
        '#SBATCH -n 2\nLAUNCH="srun -n 2"\n$LAUNCH sh rank.sh',
        "#SBATCH -n 2\nsh helper.sh",
        "#SBATCH --exclusive\nstdbuf -oL srun -n 2 sh rank.sh",
        "#SBATCH -n 2 --export=NIL\nsrun /bin/sh rank.sh",
    ],
    ids=["variable", "helper", "wrapper", "no-path"],
)
def test_a_step_gets_the_plugin_however_its_srun_is_called(box, text):
    Path("rank.sh").write_text("echo rank ${PMIX_RANK:-$PMI_RANK}")
    Path("helper.sh").write_text("srun sh rank.sh")

    assert sorted(log_of(submit(text, snapshot=True)).splitlines()) == ["rank 0", "rank 1"]


def test_a_script_that_writes_to_dev_stderr_keeps_its_log(box):
    text = "#SBATCH -n 1\necho one\necho two > /dev/stderr\necho three > /dev/stdout"

    assert log_of(submit(text)) == "one\ntwo\nthree\n"


def test_a_script_has_the_command_module_without_a_login_shell(box):
    definition = 'module() { export LOADED="$2"; }'
    sh(box, 'mkdir -p /usr/share/modules/init && echo "$1" > /usr/share/modules/init/bash', definition)
    try:
        assert log_of(submit("set -e\nmodule load cuda\necho $LOADED")) == "cuda\n"
    finally:
        sh(box, "rm -r /usr/share/modules")


def test_a_signal_for_the_batch_shell_reaches_the_script_and_a_cancel_does_once(box):
    text = """\
#SBATCH --signal=B:USR1@30 --output=/tmp/signals-%j
trap 'echo warned' USR1
trap 'echo stopped; sleep 1; exit 0' TERM
echo ready
while :; do sleep 0.1 & wait $!; done"""
    run = submit(text)
    eventually(lambda: "ready\n" in run.logs())

    sh(box, f"scancel --batch --signal=USR1 {number_of(box, run)}")
    eventually(lambda: "warned\n" in run.logs())
    run.cancel()

    assert run.wait(timeout=120).state == "cancelled"
    assert [line for line in run.logs() if line in ("warned\n", "stopped\n")] == ["warned\n", "stopped\n"]


def test_a_launchers_processes_get_a_cpu_each_and_keep_a_sites_larger_default(box):
    python = '#!/bin/sh\necho "cpus $SLURM_CPUS_ON_NODE tasks $SLURM_NTASKS"'
    sh(
        box,
        'mkdir -p /opt/env/bin; cd /opt/env/bin; echo "$1" > python; chmod +x python; ln -sf python python3',
        python,
    )

    def start(**options):
        return gpuyard.submit(["python", "train.py"], venv="/opt/env", **{"launcher": "torchrun", **options})

    runs = [
        start(gpus=2),
        start(gpus=2, partition="generous"),
        start(gpus=2, cpus=1),
        start(gpus=2, launcher="direct"),
        start(processes=3),
    ]

    found = [re.findall(r"cpus (\d+) tasks (\d+)", log_of(run)) for run in runs]
    assert found == [[(cpus, "1")] for cpus in "26223"]
