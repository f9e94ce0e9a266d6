import pytest

from tests.cluster.slurm import eventually

NODE = "compute-02"
HOOK = "/etc/slurm/epilog.d/50-test"
JOBS = "/scratch/gpuyard-jobs"


def past_its_prolog(slurm):
    job = slurm.start_job(f"--mem=50M --time=5 -w {NODE}")
    job.assert_alive()
    return job


def test_a_job_has_scratch_of_its_own_until_the_sites_epilog_has_run(alice, slurm):
    saves = 'cp /scratch/gpuyard-jobs/"$SLURM_JOB_ID"/note /run/note-"$SLURM_JOB_ID" || :'
    slurm.sh(f"printf '#!/bin/sh\\n%s\\n' '{saves}' > {HOOK}; chmod +x {HOOK}", NODE)
    try:
        inside = 'cd /scratch/*/$SLURM_JOB_ID; echo kept > note; echo $SLURM_JOB_ID $(stat -c "%U %a %n" "$PWD")'
        job, owner, mode, folder = alice.check_output(f"srun --mem=50M -w {NODE} sh -c '{inside}'").split()

        eventually(lambda: slurm.sh(f"test -e {folder} || echo gone", NODE))
        assert (owner, mode, folder) == ("alice", "700", f"/scratch/gpuyard-jobs/{job}")
        assert slurm.sh(f"cat /run/note-{job}", NODE) == "kept"
    finally:
        slurm.sh(f"rm -f {HOOK}", NODE)


def test_nothing_touches_a_mount_that_is_not_known_to_be_local(lab, slurm, playbook):
    """ramfs stands for a shared file system that gpuyard has never heard of."""
    ending, running = (past_its_prolog(slurm) for _ in range(2))
    result = f"{JOBS}/{ending.id}/result-of-another-node"
    slurm.sh(f"mount -t ramfs none /scratch && install -D /dev/null {result}", NODE)
    try:
        refused = playbook("--limit", NODE)
        ending.end()
        at_boot = lab.run(NODE, "systemctl start gpuyard-scratch")
        prolog = lab.run(NODE, "SLURM_JOB_ID=999999 SLURM_JOB_UID=0 /usr/local/libexec/gpuyard-job-prolog")

        assert (refused.code, refused.changed) == (2, 0) and f"{JOBS} is on ramfs" in refused.failure
        assert not at_boot.ok and not prolog.ok and "is on ramfs" in prolog.stderr
        assert slurm.sh(f"find {JOBS} -mindepth 1", NODE).split() == [f"{JOBS}/{ending.id}", result]
        assert slurm.in_service(NODE)
        running.assert_alive()
    finally:
        slurm.sh(f"umount /scratch; rm -rf {JOBS}/{ending.id}; systemctl reset-failed gpuyard-scratch", NODE)
        running.end()


def test_a_folder_that_is_mounted_into_scratch_outlasts_the_job(slurm):
    job = past_its_prolog(slurm)
    inside = f"{JOBS}/{job.id}/data"
    slurm.sh(f"install -D /dev/null /scratch/data/set && mkdir {inside} && mount --bind /scratch/data {inside}", NODE)
    try:
        # As an admin might, while a job runs.
        slurm.sh("systemctl start gpuyard-scratch", NODE)
        job.end()

        assert slurm.sh("ls /scratch/data", NODE) == "set" and slurm.in_service(NODE)
    finally:
        slurm.sh(f"umount {inside} && rm -r /scratch/data {JOBS}/{job.id}", NODE)


@pytest.mark.slow
def test_a_boot_removes_what_a_crash_has_left(lab, slurm):
    slurm.sh(f"install -D /dev/null {JOBS}/999999/left", NODE)

    lab.restart(NODE)

    eventually(lambda: lab.run(NODE, "scontrol show slurmd").ok and slurm.in_service(NODE), 120)
    assert slurm.sh(f"ls {JOBS}", NODE) == ""
