import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing
from click.testing import CliRunner
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gpuyard.backends.gce.layout import layout
from gpuyard.backends.gce.machines import machine_for
from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.core.run import Array, Artifact, Job, Resources, Run, Target, Vm

TARGET = Target("gce", project="p", zone="europe-west4-a", bucket="results")


def job(gpus=0, kind=None, cpus=None, mib=None, **vm):
    resources = Resources(gpus_per_node=gpus, gpu_type=kind, cpus_per_task=cpus, memory_mib=mib)
    return Job("job", ("true",), resources=resources, vm=Vm(**vm))


@pytest.mark.parametrize(
    ("asked", "name", "attached"),
    [
        (job(), "n2-standard-2", None),
        (job(cpus=3, mib=20_000), "n2-highmem-4", None),
        (job(1), "custom-4-15360", ("nvidia-tesla-t4", 1)),
        (job(2, "nvidia-tesla-V100", 5, 1000), "custom-6-6144", ("nvidia-tesla-v100", 2)),
        (job(1, "p100", 2, 40_000), "custom-8-40192", ("nvidia-tesla-p100", 1)),
        (job(1, "l4", 10), "g2-standard-12", None),
        (job(4, "A100"), "a2-highgpu-4g", None),
        (job(1, "nvidia-a100-80gb"), "a2-ultragpu-1g", None),
        (job(8, "h100"), "a3-highgpu-8g", None),
        (job(1, "t4", machine_type="n1-highmem-8"), "n1-highmem-8", ("nvidia-tesla-t4", 1)),
        (job(8, "b200", machine_type="a4-highgpu-8g"), "a4-highgpu-8g", None),
        (job(tpu="v5e-8"), "ct5lp-hightpu-8t", None),
    ],
)
def test_the_machine_fits_the_job(asked, name, attached):
    machine = machine_for(asked)

    assert (machine.type, machine.attached) == (name, attached)


@pytest.mark.parametrize(
    ("asked", "disk"),
    [
        (job(), "pd-balanced"),
        (job(1), "pd-balanced"),
        (job(1, "a100", disk_type="pd-ssd"), "pd-ssd"),
        (job(machine_type="n4-standard-2"), None),
        (job(tpu="v6e-4"), None),
    ],
)
def test_no_vm_boots_from_a_hard_disk_or_from_one_that_it_cannot_use(asked, disk):
    assert machine_for(asked).disk_type == disk


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (job(tpu="v3-8"), "'v3-8'.*no maximum run time"),
        (job(1, "k80"), "'k80'. Choose from: t4"),
        (job(3, "a100"), "cannot have 3 x a100"),
        (job(1, "v100", 16), "at most 12 vCPUs"),
        (job(1, "h100"), "Add --spot"),
        (job(2, machine_type="g2-standard-4"), "cannot have 2"),
        (job(1, "a100", machine_type="g2-standard-4"), "cannot have 1 x a100"),
        (job(1, machine_type="e2-small"), "cannot have 1"),
        (job(machine_type="x --other"), "not a machine type"),
        (job(image_family="debian-12"), "PROJECT/FAMILY"),
        (job(subnet="a,b"), "not a subnet"),
        (job(disk_type="SSD!"), "not a disk type"),
        (job(service_account="runner"), "email address"),
        (replace(job(), modules=("cuda",)), "environment modules"),
        (job(install="set-up.sh"), "--snapshot"),
        (replace(job(), resources=Resources(nodes=2)), "several nodes"),
        (replace(job(), image="x.sqsh"), "cannot run the file x.sqsh"),
        (replace(job(), image="x", outputs=(Artifact("a", "/a"),)), "artifacts"),
    ],
)
def test_what_no_vm_could_run_is_refused_by_name(asked, words):
    with pytest.raises(GpuyardError, match=words):
        Client().dry_run(Run("r", (asked,)), TARGET)


@seed(1)
@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 40), st.none() | st.integers(1, 9), st.booleans()), min_size=1, max_size=4))
def test_each_task_has_one_vm_that_may_live_long_enough_and_the_caps_hold(shapes):
    jobs = [replace(job(int(gpu)), name=f"j{n}", array=Array(size, cap)) for n, (size, cap, gpu) in enumerate(shapes)]

    plans, instances = layout("20260101-000000-000aaaaa", Run("r", tuple(jobs)), 5)

    for each, plan in zip(jobs, plans, strict=True):
        assert len(set(plan.vms)) == min(each.array.size, each.array.limit or 5, 5)
        assert sorted(index for vm in plan.vms for index in plan.share(vm)) == each.indices
        assert all(index in plan.share(plan.vm_of(index)) for index in each.indices)
        assert {instances[vm].machine for vm in plan.vms} == {machine_for(each)}
    for vm, instance in instances.items():
        needed = sum(len(plan.share(vm)) * plan.time_limit_s for plan in plans if vm in plan.vms)
        assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", vm)
        assert instance.lifetime_s > needed or instance.lifetime_s == 120 * 86400


def test_a_dry_run_needs_no_gcloud_and_shows_no_secret(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TOKEN", "planted-value")
    words = ["--spot", "--tpu=v6e-4", "--time=1h", "--array=9", "--max-vms=3", "--disk-gb=200", "--secret=TOKEN"]

    done = CliRunner().invoke(main, ["submit", "--backend=gce", *words, "--dry-run", "--", "python", "train.py"])

    command = done.output.partition("gcloud compute instances create")[2].split()
    assert sum(word.startswith("gpuyard-") for word in command) == 3, done.output
    assert {
        *("--machine-type=ct6e-standard-4t", "--provisioning-model=SPOT", "--boot-disk-size=200GB"),
        *(f"--max-run-duration={3600 + 3 * 4200}s", "--instance-termination-action=DELETE"),
    } <= set(command)
    assert "planted-value" not in done.output
    assert os.getcwd() not in done.output.partition("task.sh ----")[2]


def test_another_backend_refuses_the_flags_for_vms():
    done = CliRunner().invoke(main, ["submit", "--backend=slurm", "--spot", "--dry-run", "--", "true"])

    assert (done.exit_code, "Slurm cannot honour the VM option --spot" in done.output) == (1, True)


def test_every_later_vm_is_deleted_by_google_too():
    run = Run("r", (job(), replace(job(1), name="next", array=Array(2))))

    instances = json.loads(Client().prepare(run, TARGET, ask=False)[1].files["plan.json"])["instances"]

    assert [each["scheduling"]["instanceTerminationAction"] for each in instances.values()] == ["DELETE"] * 2


def test_the_worker_fits_in_the_metadata_even_unpacked():
    assert len(packing.build("programs.gce_worker.worker")) * 1.4 < 250_000


@pytest.mark.skipif(not shutil.which("shellcheck") and os.environ.get("CI") != "true", reason="needs shellcheck")
def test_the_scripts_pass_shellcheck(tmp_path):
    files = Client().prepare(Run("r", (replace(job(1), image="busybox"),)), TARGET, ask=False)[1].files
    for name in (names := ["start-up.sh", "shut-down.sh", "jobs/job/docker.sh", "jobs/job/get-docker.sh"]):
        (tmp_path / os.path.basename(name)).write_text(files[name])

    done = subprocess.run(["shellcheck", *map(os.path.basename, names)], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout == ""
