"""A site whose only runtime is Apptainer: its import, its root, and the driver's library."""

import json
import shlex

import pytest


@pytest.fixture(scope="module")
def folder(alice):
    made = alice.check_output("mktemp -d ~/site.XXXXXX")
    yield made
    alice.run(f"rm -rf {made}")


@pytest.fixture(scope="module")
def submit(gpuyard, registry, image_uri, folder):
    """Each image is imported by Apptainer."""

    def run(*options, script, image=image_uri):
        common = ["--host=controller", f"--folder={folder}", "--wait", "--format=json", "--runtime=apptainer"]
        env = registry.environment | {"GPUYARD_IMAGE_METHOD": "apptainer"}
        done = gpuyard("submit", *common, f"--image={image}", *options, "--", "sh", "-c", script, env=env)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        return result | {"lines": gpuyard("logs", result["id"]).stdout.splitlines()}

    return run


@pytest.mark.slow
def test_apptainer_alone_imports_from_a_registry_and_the_image_keeps_its_settings(submit, alice, folder, registry):
    result = submit(script='test -e /inside-the-image && echo "$FROM_IMAGE $PWD"')

    assert result["lines"] == ["baked in /srv/work"]
    assert '"method": "apptainer"' in alice.check_output(
        f"tail -qc 4096 {folder}/images/*/team+busybox+1.sqsh | tr -d '\\0'"
    )
    assert alice.run(f"grep -rsF -e {shlex.quote(registry.password)} {folder} ~/.apptainer").stdout == ""


def test_each_task_has_a_large_root_and_a_home_that_go_with_the_job(submit, slurm):
    script = """mkdir ~/.cache && head -c 70000000 /dev/zero > ~/.cache/model && mv ~/.cache/model /model &&
        echo "$GPUYARD_JOB_ID $(wc -c < /model)" """

    result = submit("--nodelist=compute-[01-02]", "--tasks-per-node=2", script=script)

    job_id = result["lines"][0].split()[0]
    assert result["lines"] == [f"{job_id} 70000000"] * 4
    for node in ("compute-01", "compute-02"):
        assert not slurm.lab.run(node, f"ls -d /var/tmp/gpuyard-job-*-{job_id}.*").ok


@pytest.mark.slow
def test_a_driver_that_apptainer_binds_is_on_the_path_after_the_jobs_own(submit, alice, folder):
    alice.check_output(f"echo simulated > {folder}/libcuda.so.1")
    bound, script = f"--mount={folder}/libcuda.so.1:/.singularity.d/libs/libcuda.so.1:ro", 'echo "$LD_LIBRARY_PATH"'

    assert submit("--gpus=1", bound, script=script)["lines"] == ["/.singularity.d/libs"]
    own = submit("--gpus=1", bound, "--env=LD_LIBRARY_PATH=/mine", script=script)
    assert own["lines"] == ["/mine:/.singularity.d/libs"]


def test_a_job_whose_container_lacks_the_drivers_library_fails_and_its_status_says_why(submit, alice, folder):
    alice.check_output(f"mkdir -p {folder}/driver/nvidia")

    result = submit("--gpus=1", f"--mount={folder}/driver:/proc/driver:ro", script="echo ran")

    assert result["state"] == "failed" and "ran" not in result["lines"]
    assert "has no libcuda.so.1" in result["reason"]
