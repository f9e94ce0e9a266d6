"""`gpuyard model run` on the lab's Slurm, from this machine. Tests named "slow" are left to `make test-slow`."""

import json
import re

import pytest

from gpuyard.client.client import Client
from gpuyard.lab.cluster import USER
from gpuyard.lab.torch_image import ensure_torch_image, install_torch_image
from tests.cluster.slurm import HURRY
from tests.cluster.waiting import wait_for
from tests.support.engine import busybox_image
from tests.support.projects import by_model, context, copy_example, log_of, make_project, perf_rows

GOOD = 'echo "performance: 12.5 samples_per_second"\n'
RUN = ("model", "run", "--host", "controller", "--format", "json")
# The lab's GPUs are files that no PyTorch can use.
TWO_NODES = {"slurm": {"nodes": 2, "gpus_per_node": 0, "mem": "1500M"}, "distributed": {"launcher": "torchrun"}}


@pytest.fixture(scope="module")
def base():
    with busybox_image() as name:
        yield name


@pytest.fixture
def client(gpuyard, monkeypatch):
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    return Client(gpuyard.home)


def logged(client, record, job):
    return b"".join(client.log(record, job, None, False)).decode()


def test_torchrun_trains_on_two_nodes_and_resumes_after_a_requeue(gpuyard, client, lab, slurm, tmp_path):
    example = copy_example(tmp_path)
    # Paced so that only the second attempt can finish.
    paced = '--pause "$([ "$GPUYARD_ATTEMPT" = 1 ] && echo 0.5 || echo 0)"'
    keys = context(**TWO_NODES, MAD_CONTAINER_IMAGE=install_torch_image(lab), checkpoint=True, model_args=paced)

    run_id = json.loads(gpuyard(*RUN, "-t", "spirals", "--detach", *keys, cwd=example).stdout)["id"]
    record = client.records.find(run_id)
    wait_for(lambda: logged(client, record, "spirals").count("trains on") == 2, client, record, slurm, 240)
    slurm.sh(f"sleep 2; scancel --signal=USR1 --name=spirals.{run_id}")

    def started_again():
        slurm.sh(HURRY.format(which=f"--name=spirals.{run_id}"))
        return "gpuyard: attempt 2" in logged(client, record, "spirals")

    wait_for(started_again, client, record, slurm)
    done = gpuyard("model", "results", run_id)

    (row,), log = perf_rows(example), log_of(example, "spirals")
    assert done.returncode == 0 and (row["status"], row["nnodes"], row["launcher"]) == ("SUCCESS", "2", "torchrun")
    assert len(set(re.findall(r"rank [01] of 2 trains on cpu of (compute-\d+)", log)[-2:])) == 2
    saved = re.findall(r"saved at step (\d+)", log)
    assert int(saved[0]) > 0 and f"resumed at step {saved[-1]}" in log.rpartition("gpuyard: attempt ")[2]
    assert f"performance: {row['performance']} samples_per_second" in log


@pytest.mark.slow
def test_the_examples_image_is_built_and_brought_to_the_cluster(gpuyard, tmp_path):
    example = copy_example(tmp_path)
    keys = context(**TWO_NODES, docker_build_arg={"BASE_DOCKER": ensure_torch_image()})

    done = gpuyard(*RUN, "-t", "spirals", *keys, cwd=example, timeout=900)

    assert done.returncode == 0 and float(perf_rows(example)[0]["performance"]) > 0


def test_every_model_runs_and_each_gets_its_true_status(gpuyard, client, slurm, base, tmp_path):
    scripts = {
        "good": f'[ "$(cat /dev/nvidia[0-9]* 2>&1 | grep -vc "not permitted")" = 1 ] && {GOOD}',
        "crash": f"{GOOD}exit 7",
        "late": f"trap 'exit 0' TERM; {GOOD}sleep 100 & wait",
        "hungry": f"{GOOD}tail /dev/zero",
        # The pause lets the first node start. What starts just after TERM lives until Slurm's KILL, 30 s later.
        "one-node-fails": f'{GOOD}[ "$NODE_RANK" = 0 ] && sleep 600; sleep 2; echo "it broke"; exit 9',
        "elsewhere": GOOD,
        "endless": f"trap 'echo told to stop; exit 0' TERM; {GOOD}sleep 600 & wait",
    }
    fields = {
        "good": {"n_gpus": "1"},
        "late": {"timeout": 2},
        "one-node-fails": {"slurm": {"nodes": 2}},
        "elsewhere": {"n_gpus": "1", "skip_gpu_arch": "gfx950, A100"},
    }
    project = make_project(tmp_path, base, scripts, **fields)
    small = context(slurm={"mem": "1100M", "time": "00:10:00"})

    first = gpuyard(*RUN, "-t", "all", "--detach", *small, cwd=project)
    run_id = json.loads(first.stdout)["id"]
    record = client.records.find(run_id)

    def only_one_is_left():
        active = [task.job for task in client.status(record).tasks if not task.state.ended]
        # Its first line shows that it has set its trap.
        return active == ["endless"] and "performance" in logged(client, record, "endless")

    wait_for(only_one_is_left, client, record, slurm)
    gpuyard("cancel", run_id)
    done = gpuyard("model", "results", run_id, "--format", "json")

    rows = by_model(done)
    assert done.returncode == 3 and len(perf_rows(project)) == len(scripts)
    assert (rows["good"]["status"], rows["good"]["gpu_architecture"]) == ("SUCCESS", "A100")
    assert rows["elsewhere"]["status"] == "SKIPPED"
    ends = {
        "crash": "failed with exit code 7",
        "late": "timed_out",
        "hungry": "out_of_memory",
        "one-node-fails": "failed with exit code 9",
        "endless": "cancelled",
    }
    for name, words in ends.items():
        assert rows[name]["status"] == "FAILURE" and rows[name]["reason"].startswith(words), name
    assert "[node 1] it broke" in log_of(project, "one-node-fails")
    assert "told to stop" in log_of(project, "endless")
    assert first.stderr.count("Uploading") == 1


@pytest.mark.slow
def test_slurm_accepts_the_corpus_contexts_that_the_lab_can_serve(gpuyard, alice, corpus, tmp_path):
    example, accepted = copy_example(tmp_path), 0
    # What names another site's things, or more than two GPUs in a node, gives way to the lab's.
    here = {"partition": "gpu", "mem": "1G", "constraint": "", "qos": "", "account": ""}
    for file in sorted((corpus / "workloads" / "contexts").glob("slurm-*.json")):
        given = json.loads(file.read_text())
        slurm = {key: value for key, value in (given["slurm"] | here).items() if value}
        gpus = min(slurm["gpus_per_node"], 2)
        given["slurm"] = slurm | {"gpus_per_node": gpus}
        if "nproc_per_node" in given.get("distributed", {}):
            given["distributed"]["nproc_per_node"] = gpus
        dry = gpuyard("model", "run", "-t", "spirals", "--dry-run", *context(**given), cwd=example)
        if dry.returncode:
            assert re.search('"(sglang-disagg|slurm_multi)" is not supported', dry.stderr), file.name
            continue
        options = re.search(r"^_submit \S+ \S+ (.*)$", dry.stdout, re.MULTILINE)[1]
        answer = alice.run(f"sbatch --test-only {options} --wrap=true")
        assert answer.rc == 0 and "to start at" in answer.stderr, (file.name, answer.stderr)
        accepted += 1

    assert accepted >= 15


@pytest.mark.slow
def test_the_playbook_runs_a_model_with_the_guides_slurm_options(playbook, alice, base, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    project = make_project(tmp_path / "project", base, {"good": f'echo "on $SLURM_JOB_NODELIST"; sleep 2; {GOOD}'})
    slurm = {
        "nodelist": "compute-02",
        "time": "00:05:00",
        "mem": "1100M",
        "mail_user": "alice@localhost",
        "mail_type": "FAIL",
        "comment": "passed through",
        "results_dir": "model-results",
        "shared_workspace": f"/home/{USER}/workspace",
    }
    variables = {"user": USER, "project": str(project), "tags": ["good"], "context": {"slurm": slurm}}

    result = playbook(
        name="playbooks/run_models.yml", variables={f"gpuyard_models_{key}": value for key, value in variables.items()}
    )

    assert result.code == 0 and [(row["status"], row["machine_name"]) for row in perf_rows(project)] == [
        ("SUCCESS", "compute-02")
    ]
    run_id = re.search(r"Started run (\S+)\.", result.output)[1]
    job = alice.check_output(f"scontrol show job $(cat workspace/work/{run_id}/jobs/good/id)")
    for shown in ("TimeLimit=00:05:00", "MinMemoryNode=1100M", "MailType=FAIL", "Comment=passed through"):
        assert shown in job
    assert "SUCCESS" in alice.check_output(f"cat model-results/{run_id}/good/perf.csv")
