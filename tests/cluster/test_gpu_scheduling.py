"""An ordinary user's jobs get the GPUs that they ask for, and the kernel refuses them the others."""

import re
import time

import pytest

pytestmark = [pytest.mark.gpu_suite, pytest.mark.every_release, pytest.mark.first]

# Reading a simulated GPU ends in "No such device or address" once the kernel has let the job through.
PROBE = "LC_ALL=C cat /dev/nvidia[0-9]* 2>&1; true"
SRUN = "srun --immediate=60"


def access(output):
    """Return the device files that the probe could open, and those that it was refused."""
    return tuple(
        re.findall(rf"(/dev/nvidia\d+): {reason}", output)
        for reason in ("No such device or address", "Operation not permitted")
    )


def eventually(read, is_right):
    deadline = time.monotonic() + 90
    while not is_right(value := read()):
        assert time.monotonic() < deadline, f"still {value!r}"
        time.sleep(0.5)
    return value


@pytest.fixture
def submit(alice):
    """submit(options, script) gives a batch job's id. What is still queued when the test ends is cancelled."""
    jobs = []

    def sbatch(options, script):
        jobs.append(alice.check_output(f"sbatch --parsable {options} --wrap %s", script))
        return jobs[-1]

    yield sbatch
    alice.run(f"scancel {' '.join(jobs)}")
    eventually(lambda: alice.check_output("squeue -h -o %i").split(), lambda queued: not set(queued) & set(jobs))


def test_the_node_is_in_service_with_its_gpus_in_the_default_partition(lab, alice, gpu_node):
    cards = lab.machine(gpu_node).cards

    line = eventually(
        lambda: alice.check_output("sinfo -h -p gpu -n %s -o %s", gpu_node, "%P %T %G"),
        # Slurm can go on showing "mixed" for a job that ended in the second in which it was last asked.
        lambda line: line.split()[1] in ("idle", "mixed"),
    )

    assert re.fullmatch(rf"gpu\* (idle|mixed) gpu:{cards[0].model}:{len(cards)}(\(S:[\d,-]+\))?", line)


def test_a_job_opens_as_many_gpus_as_it_asked_for_and_is_refused_the_rest(lab, alice, gpu_node):
    total = len(lab.machine(gpu_node).cards)

    for count in range(total + 1):
        gres = f"--gres=gpu:{count}" if count else ""
        opened, refused = access(alice.check_output(f"{SRUN} -w %s {gres} sh -c %s", gpu_node, PROBE))

        assert (len(opened), len(refused)) == (count, total - count)


def test_a_typed_request_gets_that_model(lab, alice, gpu_node):
    model = lab.machine(gpu_node).cards[0].model

    (seen,) = alice.check_output(f"{SRUN} --gres=gpu:{model}:1 nvidia-smi -L").splitlines()

    assert model in seen.lower().replace(" ", "")


def test_a_job_is_told_of_its_gpu_in_its_vendors_variable_alone(alice):
    environment = alice.check_output(f"{SRUN} --gres=gpu:1 env").splitlines()

    assert "CUDA_VISIBLE_DEVICES=0" in environment
    assert not [line for line in environment if line.startswith("ROCR_VISIBLE_DEVICES=")]


def test_one_gpu_jobs_fill_a_node_without_sharing_and_the_next_one_waits(lab, alice, submit, gpu_node):
    total = len(lab.machine(gpu_node).cards)
    options = f"-w {gpu_node} --gres=gpu:1"

    jobs = [submit(options, f"{PROBE}; echo probed; sleep 600") for _ in range(total)]
    outputs = [
        eventually(lambda job=job: alice.run(f"cat slurm-{job}.out").stdout, lambda text: "probed" in text)
        for job in jobs
    ]
    extra = submit(options, "true")

    assert sorted(path for output in outputs for path in access(output)[0]) == [f"/dev/nvidia{n}" for n in range(total)]
    assert alice.check_output(f"squeue -h -j {','.join(jobs)} -o %T").split() == ["RUNNING"] * total
    eventually(lambda: alice.check_output(f"squeue -h -j {extra} -o '%T %r'"), lambda line: line == "PENDING Resources")


def test_a_batch_script_asks_for_its_gpu_in_its_header(alice):
    script = "#!/bin/bash\n#SBATCH --job-name=gpu_test\n#SBATCH --gres=gpu:1\n#SBATCH --time=00:10:00\nnvidia-smi -L\n"

    job = alice.check_output("echo %s | timeout 120 sbatch --parsable --wait", script)

    assert re.fullmatch(r"GPU 0: .*", alice.check_output(f"cat slurm-{job}.out"))


@pytest.mark.parametrize("gres", ["gpu:64", "gpu:nosuchmodel:1"])
def test_a_request_that_no_node_can_meet_is_refused(alice, gres):
    refusal = alice.run(f"{SRUN} --gres={gres} true")

    assert refusal.failed
    assert re.search("Requested node configuration is not available|Invalid generic resource", refusal.stderr)
