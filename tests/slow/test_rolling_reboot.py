"""The rolling reboot, on a machine that really boots."""

import json
import time

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def ask(machine, command, user="root"):
    outcome = machine.run(command, user=user)
    assert outcome.ok, f"{command}: {outcome.complaint}"
    return outcome.stdout.strip()


def await_state(site, job, wanted):
    deadline = time.monotonic() + 600
    while (state := ask(site.head, f"squeue -h --states=all -j {job} -o %T")) != wanted:
        assert time.monotonic() < deadline, f"job {job} is {state}\n{ask(site.head, 'sinfo -R')}"
        time.sleep(2)


def test_a_job_ends_before_the_reboot_and_the_next_starts_only_after_the_proof(site):
    def submit(script):
        options = "--parsable --no-requeue --gres=gpu:2 --mem=100M --chdir=/tmp --output=/dev/null"
        return ask(site.head, f"sbatch {options} --wrap '{script}'", user="alice")

    before = ask(site.node, BOOT_ID)
    # It goes on for a while after the drain has begun.
    running = submit("until sinfo -h -o %E | grep -q rolling; do sleep 5; done; sleep 10; touch $HOME/ended")
    await_state(site, running, "RUNNING")
    waiting = submit(f"{{ {BOOT_ID}; stat -c %Y /proc/1; date +%s; }} > $HOME/began")

    done = site.play("playbooks/reboot.yml")

    assert done.returncode == 0 and "Nodes: 1 passed" in done.stdout, done.stdout + done.stderr
    await_state(site, waiting, "COMPLETED")
    boot, booted, began = ask(site.node, "cat began && rm began ended", user="alice").split()
    assert before != boot == ask(site.node, BOOT_ID)
    proven = json.loads(ask(site.head, "cat /var/lib/gpuyard/proofs/node1.json"))["gpus"].values()
    assert [int(booted) < int(gpu["at"]) <= int(began) for gpu in proven] == [True, True]
    assert "gpuyard-reboot" not in ask(site.head, "scontrol show reservation")
