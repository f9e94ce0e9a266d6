"""A sweep goes from outside the lab, through a jump host, to Slurm, and comes back without the client that sent it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import yaml

from gpuyard.lab.access import SSH_CONFIG
from tests.cluster.slurm import eventually
from tests.support.gcs import running_gcs
from tests.support.sweeps import note_the_trial, notes_of_trials

EXAMPLE = Path(__file__).parents[2] / "examples" / "experiment"
TRIALS = [f"b_1_eval_{point}/seed_{seed}" for point in range(3) for seed in (1, 2)]
JUMP = "compute-01"


@pytest.fixture
def project(tmp_path):
    return Path(shutil.copytree(EXAMPLE, tmp_path / "project", ignore=shutil.ignore_patterns("experiments")))


@pytest.fixture
def scratch(alice):
    """A folder on the cluster."""
    folder = alice.check_output("mktemp -d -p ~")
    yield folder
    alice.run(f"rm -rf {folder}")


@pytest.fixture
def hidden_login(lab):
    """An sshd on the controller that only the lab can reach, on the jump host's port: a config has one for both."""
    asked = subprocess.check_output(["ssh", "-GF", lab.inventory / SSH_CONFIG, JUMP], text=True)
    ssh = dict(line.split(" ", 1) for line in asked.splitlines() if " " in line)
    files = f"/tmp/sshd-{uuid.uuid4().hex}"
    assert lab.run("controller", f"/usr/sbin/sshd -p {ssh['port']} -E {files}.log -o PidFile={files}.pid").ok
    eventually(lambda: lab.run("controller", f"test -s {files}.pid").ok)
    yield ssh | {"log": f"{files}.log"}
    lab.run("controller", f"kill $(cat {files}.pid); rm -f {files}.*")


def before_training(project, code):
    script = project / "train.py"
    script.write_text(f"import os, sys, time\n{code}\n{script.read_text()}")


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("b_*/*/*")}


def queued(alice, run_id):
    return [line for line in alice.check_output("squeue --me -h -o '%F %j'").splitlines() if run_id in line]


def with_programs(gpuyard, alice, scratch, tmp_path, **programs):
    """Return the variables with which the client finds these ahead of the cluster's own."""
    for name, body in programs.items():
        text = f"#!/bin/sh\nreal={alice.check_output(f'command -v {name}')}\ncd_to={scratch}\n{body}\n"
        alice.check_output(f"printf %s {shlex.quote(text)} > {scratch}/{name} && chmod +x {scratch}/{name}")
    wrapper = tmp_path / "ssh.py"
    wrapper.write_text(
        "import os, sys\n"
        f"os.execvp('ssh', [*{shlex.split(gpuyard.ssh)}, *sys.argv[1:-1], 'PATH={scratch}:$PATH ' + sys.argv[-1]])"
    )
    return {"GPUYARD_SSH": shlex.join([sys.executable, str(wrapper)])}


def test_a_sweep_through_a_jump_host_outlives_its_client_and_is_retrieved(
    gpuyard, lab, controller, alice, connect, hidden_login, project, scratch, tmp_path
):
    # No trial ends before the client is dead.
    before_training(project, f"while not os.path.exists('{scratch}/go'): time.sleep(0.1)")
    (tmp_path / "ssh.cfg").write_text(
        f"UserKnownHostsFile {hidden_login['userknownhostsfile']}\nHostKeyAlias {hidden_login['hostkeyalias']}\n"
        "BatchMode yes\nIdentitiesOnly yes\nIdentityAgent none\n"
    )
    with running_gcs(tmp_path) as gcs:
        (tmp_path / "mle_config.toml").write_text(f"""
            [general]
            pkey_path = '{hidden_login["identityfile"]}'
            [slurm.credentials]
            user_name = 'alice'
            [slurm.info]
            main_server_name = 'controller'
            jump_server_name = '{hidden_login["hostname"]}'
            ssh_port = {hidden_login["port"]}
            [gcp]
            bucket_name = '{gcs.bucket().removeprefix("gs://")}'
            use_protocol_sync = true
            use_results_storage = true""")
        laptop = gcs.environment | {
            "GPUYARD_CONFIG": str(tmp_path / "mle_config.toml"),
            "GPUYARD_HOME": str(tmp_path / "laptop"),
            "GPUYARD_SSH": shlex.join(["ssh", "-F", str(tmp_path / "ssh.cfg")]),
        }
        command = [Path(sys.executable).with_name("gpuyard"), "experiment", "run", "grid.yaml", "--max-running=6"]
        log = tmp_path / "client.log"
        with log.open("w") as out:
            client = subprocess.Popen(
                command, cwd=project, env=os.environ | laptop, stdout=out, stderr=out, start_new_session=True
            )
        try:
            eventually(lambda: "Started run" in log.read_text() or client.poll() is not None)
            assert client.poll() is None, log.read_text()
        finally:
            if client.poll() is None:
                os.killpg(client.pid, signal.SIGKILL)
        assert client.wait() == -signal.SIGKILL
        run_id = re.search(r"Started run ([\w-]+)", log.read_text())[1]
        assert "6 trials on slurm at alice@controller" in log.read_text()
        assert len({line.split()[0] for line in queued(alice, run_id)}) == 1

        alice.check_output(f"touch {scratch}/go")
        eventually(lambda: not queued(alice, run_id))

        direct = gpuyard("retrieve", run_id, "--from=cluster", "-o", tmp_path / "direct", env=laptop)
        assert direct.returncode == 0
        assert gpuyard("sync", env=laptop).returncode == 0
        # Another machine, which has no record and cannot reach the cluster.
        other = laptop | {"GPUYARD_HOME": str(tmp_path / "other"), "GPUYARD_SSH": "false"}
        assert gpuyard("retrieve", run_id, "--from=bucket", "-o", tmp_path / "stored", env=other).returncode == 0

    brought = files_of(tmp_path / "direct")
    assert brought == files_of(tmp_path / "stored")
    assert [brought[f"{trial}/exit_status"] for trial in TRIALS] == [b"0\n"] * 6
    assert len({brought[f"{trial}/model.json"] for trial in TRIALS}) == 6
    assert "Best: b_1_eval_2" in gpuyard("experiment", "report", tmp_path / "stored", env=other).stdout
    logins = re.findall(
        r"Accepted publickey for alice from (\S+)", controller.check_output(f"cat {hidden_login['log']}")
    )
    assert logins
    assert set(logins) <= set(connect(JUMP, "alice").check_output("hostname -I").split())


@pytest.mark.slow
def test_a_sweep_is_split_at_the_sites_limit_and_keeps_its_cap(gpuyard, alice, project, scratch, tmp_path):
    """Only the client is told of a smaller MaxArraySize, and sbatch holds it to that."""
    env = with_programs(
        gpuyard,
        alice,
        scratch,
        tmp_path,
        scontrol='"$real" "$@" | sed "s/^MaxArraySize .*/MaxArraySize = 4/"',
        sbatch='echo "$*" >> "$cd_to/calls"; exec "$real" "$@"',
    )
    before_training(
        project,
        f"import atexit\nnote = lambda step: print(step, file=open('{scratch}/running', 'a'), flush=True)\n"
        "note(1); atexit.register(note, -1); time.sleep(1)",
    )

    done = gpuyard(
        "experiment", "run", "grid.yaml", "--host=controller", "--max-running=2", "--format=json", env=env, cwd=project
    )

    tasks = json.loads(done.stdout)["tasks"]
    assert [(task["job"], task["state"]) for task in tasks] == [("trials-1", "succeeded")] * 4 + [
        ("trials-2", "succeeded")
    ] * 2
    steps = list(map(int, alice.check_output(f"cat {scratch}/running").split()))
    assert (len(steps), max(sum(steps[:end]) for end in range(12)) <= 2) == (12, True)
    assert alice.check_output(f"wc -l < {scratch}/calls") == "2"
    names = (".ended_in", "base.json", "exit_status", "model.json", "output.log")
    assert files_of(project / "experiments/grid").keys() == {f"{trial}/{name}" for trial in TRIALS for name in names}


@pytest.mark.slow
def test_slurm_takes_a_sweep_larger_than_its_real_limit(gpuyard, alice, project, scratch, tmp_path):
    limit = int(re.search(r"MaxArraySize\s*= (\d+)", alice.check_output("scontrol show config"))[1])
    file = yaml.safe_load((project / "grid.yaml").read_text())
    file["param_search_args"]["search_resources"]["random_seeds"] = [1]
    file["param_search_args"]["search_config"]["search_params"]["real"]["lrate"]["bins"] = limit + 2
    (project / "grid.yaml").write_text(yaml.safe_dump(file))
    env = with_programs(gpuyard, alice, scratch, tmp_path, sbatch='exec "$real" --hold "$@"')

    run_id = gpuyard(
        "experiment", "run", "grid.yaml", "--host=controller", "--detach", env=env, cwd=project
    ).stdout.strip()

    try:
        tasks = json.loads(gpuyard("status", run_id, "--format=json").stdout)["tasks"]
        assert len(queued(alice, run_id)) == 2
        assert [task["job"] for task in tasks if task["state"] == "pending"] == ["trials-1"] * limit + ["trials-2"] * 2
    finally:
        gpuyard("cancel", run_id)


def test_trials_get_their_own_copy_of_small_folders_on_the_cluster(gpuyard, alice, project, scratch):
    alice.check_output(f"cd {scratch} && mkdir outputs data && echo mine > outputs/model.pt")
    alice.check_output(f"cd {scratch}/data && seq 5001 | xargs touch")
    text = (
        (project / "grid.yaml").read_text().replace("meta_job_args:", f"meta_job_args:\n  remote_exec_dir: {scratch}")
    )
    (project / "grid.yaml").write_text(text)
    note_the_trial(project)
    before_training(project, "assert os.path.islink('data') and open('outputs/model.pt').read() == 'mine\\n'")

    assert gpuyard("experiment", "run", "grid.yaml", "--host=controller", cwd=project).returncode == 0

    assert (sorted(notes_of_trials(project)), alice.check_output(f"cat {scratch}/outputs/model.pt")) == (TRIALS, "mine")


@pytest.mark.slow
def test_resume_runs_only_what_failed_with_the_mended_code(gpuyard, alice, project, scratch):
    sound = (project / "train.py").read_text()
    note = f"print(sys.argv[2].partition('b_1_')[2], file=open('{scratch}/ran', 'a'), flush=True)"
    before_training(project, f"{note}\nif 'eval_2' in sys.argv[2]: sys.exit(3)")
    assert gpuyard("experiment", "run", "grid.yaml", "--host=controller", cwd=project).returncode == 1
    assert (project / "experiments/grid/b_1_eval_2/seed_1/exit_status").read_text() == "3\n"
    (project / "train.py").write_text(sound)
    before_training(project, note)
    note_the_trial(project)

    resumed = gpuyard("experiment", "run", "grid.yaml", "--resume", cwd=project)

    assert (resumed.returncode, "Best: b_1_eval_2" in resumed.stdout, "6 ok" in resumed.stdout) == (0, True, True)
    assert sorted(alice.check_output(f"cat {scratch}/ran").split()[6:]) == ["eval_2/seed_1", "eval_2/seed_2"]
    assert len(notes_of_trials(project)) == 2


@pytest.mark.slow
def test_a_connection_cut_during_submission_queues_the_sweep_once(gpuyard, alice, project, scratch, tmp_path):
    # Slurm has taken the array when the session that asked for it is killed.
    cut = """
        answer=$("$real" "$@") || exit
        echo "$answer" >> "$cd_to/calls"
        pid=$$
        while [ "$pid" -gt 1 ] && ! grep -q ^sshd /proc/$pid/comm; do
            pid=$(awk '/^PPid/ {print $2}' /proc/$pid/status)
        done
        kill -KILL "$pid" $PPID"""
    env = with_programs(gpuyard, alice, scratch, tmp_path, sbatch=cut)

    done = gpuyard("experiment", "run", "grid.yaml", "--host=controller", env=env, cwd=project)

    assert (done.returncode, "No answer" in done.stderr, "6 ok" in done.stdout) == (0, True, True)
    assert alice.check_output(f"wc -l < {scratch}/calls") == "1"


SAVES_ON_TERM = """\
import os, signal, sys, time
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
open(f"{scratch}/began-{{os.environ['SLURM_JOB_ID']}}", "w").close()
while not heard:
    time.sleep(0.1)
time.sleep(1)
print("saved after", len(heard), "TERM")
sys.exit(0)
"""


@pytest.mark.parametrize("script", ["train.py", "wrapper.sh"])
@pytest.mark.slow
def test_a_cancelled_trial_gets_one_term_and_keeps_its_last_words(gpuyard, alice, project, scratch, tmp_path, script):
    (project / "train.py").write_text(SAVES_ON_TERM.format(scratch=scratch))
    (project / "wrapper.sh").write_text("python3 train.py\necho went on\n")
    (project / "grid.yaml").write_text((project / "grid.yaml").read_text().replace("train.py", script))
    started = gpuyard("experiment", "run", "grid.yaml", "--host=controller", "--max-running=2", "--detach", cwd=project)
    run_id = started.stdout.strip()
    try:
        eventually(lambda: len(alice.check_output(f"ls {scratch}").split()) == 2)
    finally:
        gpuyard("cancel", run_id)
    eventually(lambda: not queued(alice, run_id))

    gpuyard("retrieve", run_id, "--from=cluster", "-o", tmp_path / "brought")

    brought = files_of(tmp_path / "brought")
    for trial in TRIALS[:2]:
        assert brought[f"{trial}/output.log"] == b"saved after 1 TERM\n"
        assert brought[f"{trial}/exit_status"] == b"143\n"
