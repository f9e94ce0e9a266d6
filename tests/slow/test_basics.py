"""Host names, chrony and the NFS home, on two machines with kernels and clocks of their own."""

import re
import time

from tests.slow.qemu_machine import PAIR


def said(machine, command, user="root"):
    outcome = machine.run(command, user)
    assert outcome.ok, outcome
    return outcome.stdout.strip()


def await_output(machine, command, wanted):
    deadline = time.monotonic() + 600
    while (found := machine.run(command).stdout.strip()) != wanted:
        assert time.monotonic() < deadline, f"{command}: {found}\n{machine.run('journalctl -b -n 40').stdout}"
        time.sleep(3)


def assert_clocks_agree(site):
    before, node, after = (float(said(each, "date +%s.%N")) for each in (site.head, site.node, site.head))
    assert before - 2 < node < after + 2


def changes(done):
    return set(re.findall(r"changed=(\d+)", done.stdout.rpartition("PLAY RECAP")[2]))


def test_one_run_names_the_machines_and_brings_a_skewed_clock_in_line(site):
    assert site.first_run is None or "Nodes: 1 passed" in site.first_run
    assert [said(each, "hostname") for each in (site.head, site.node)] == ["head", "node1"]
    assert said(site.node, "getent hosts head").split() == [PAIR["head"], "head"]
    assert_clocks_agree(site)
    await_output(site.node, "chronyc -c tracking | cut -d, -f2", PAIR["head"])


def test_a_job_writes_on_one_machine_what_its_user_reads_on_the_other(site):
    said(site.head, "srun sh -c 'echo $(hostname) $(stat -f -c %T .) > from-a-job'", "alice")

    assert said(site.head, "cat from-a-job && stat -c %U from-a-job", "alice").split() == ["node1", "nfs", "alice"]


def test_the_home_goes_only_to_the_cluster_and_root_is_squashed(site):
    assert said(site.head, "exportfs").split() == ["/home", PAIR["node1"]]
    assert "Permission denied" in site.node.run("LC_ALL=C touch /home/by-root").stderr


def test_a_run_names_a_server_that_hangs_and_changes_nothing(site):
    said(site.head, "systemctl stop nfs-server")
    try:
        assert said(site.node, "timeout -s KILL 10 stat -f /home; echo $?") == "137"
        # Without its applied state, the node goes through every role again.
        said(site.node, "rm /var/lib/gpuyard/receipt.json")

        done = site.play("site.yml")
    finally:
        said(site.head, "systemctl start nfs-server")

    assert done.returncode != 0 and "node1: /home does not answer" in done.stdout, done.stdout + done.stderr
    assert changes(done) == {"0"}, done.stdout
    said(site.node, "stat -f /home")
    assert "Nodes: 1 passed" in (mended := site.play("site.yml").stdout), mended


def test_after_a_reboot_slurmd_waits_for_the_clock_and_for_a_late_server(site):
    said(site.node, "systemctl stop home.mount")
    # So that the node comes back behind the controller.
    said(site.head, "systemctl stop nfs-server && date --set '+2 minutes' && systemctl restart chrony")
    try:
        before = site.node.await_boot()
        site.node.run("systemctl reboot")
        site.node.await_boot(other_than=before)
        await_output(site.node, "journalctl -b -u home.mount | grep -m1 -o 'Failed to mount'", "Failed to mount")
        assert site.node.run("systemctl is-active slurmd").stdout.strip() == "inactive"
    finally:
        said(site.head, "systemctl start nfs-server")

    await_output(site.node, "systemctl is-active slurmd", "active")
    assert said(site.node, "hostname && findmnt -n -o SOURCE /home").split() == ["node1", f"{PAIR['head']}:/home"]
    assert_clocks_agree(site)
    # Slurm keeps a node down after a reboot that it did not ask for.
    site.head.run("scontrol update nodename=node1 state=resume")
    await_output(site.head, "sinfo -h -N -o %T", "idle")
    assert said(site.head, "srun sh -c 'echo back > after-reboot' && cat after-reboot", "alice") == "back"
