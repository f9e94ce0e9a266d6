"""Ask the lab's Slurm things, and keep jobs running in it, as an admin and a user would."""

import dataclasses
import re
import time

from gpuyard.lab.cluster import USER

# Spares the tests Slurm's two minutes between attempts. It looks at its queue whenever a partition is touched.
# Not at once: a node refuses, and Slurm then kills, a job that starts in the second in which it was requeued (%V).
HURRY = """
SLURM_TIME_FORMAT=%s squeue --noheader --array {which} --format='%i %V %T %r' | while read -r job since why; do
    [ "$why" != "PENDING BeginTime" ] || [ "$(date +%s)" -lt $((since + 2)) ] ||
        {{ scontrol update JobId="$job" StartTime=now && echo "$job"; }}
done
scontrol update PartitionName=gpu State=UP
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.3)
    return result


class Slurm:
    def __init__(self, lab):
        self.lab = lab

    def sh(self, command, node="controller", user="root"):
        outcome = self.lab.run(node, command, user)
        assert outcome.ok, f"{command}: {outcome.complaint}"
        return outcome.stdout.strip()

    @property
    def release(self):
        return re.search(r"\d+\.\d+", self.sh("slurmctld -V"))[0]

    def node(self, name):
        """Return the node's state and reason, such as "drained|gpuyard hardware: ...", or "" if there is none."""
        # sinfo marks a node that is held, or in any other maintenance reservation, with "$". It marks one for which
        # the backfill scheduler has planned a job with "-".
        line = self.sh(f"sinfo --noheader --Node --nodes={name} --format='%T|%E' | head -1")
        return re.sub(r"^(\w+)[$-]\|", r"\1|", line)

    def gres(self, name):
        return re.sub(r"\(S:[^)]*\)", "", self.sh(f"sinfo --noheader --Node --nodes={name} --format=%G | head -1"))

    def in_service(self, name):
        """By its flags, since sinfo has other words for a serving node while a job ends or one is planned there."""
        state = re.search(r"\bState=(\S+)", self.lab.run("controller", f"scontrol show node {name}").stdout)
        print(f"{name}: {state and state[1]}")  # pytest shows it when the test fails
        return bool(state) and set(state[1].split("+")) <= {"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED"}

    def start_again(self, job):
        """Wait until a requeued job may be hurried, and hurry it."""
        eventually(lambda: self.sh(HURRY.format(which=f"--jobs={job}")))

    def pids(self):
        """Of every daemon, which a restart changes."""
        units = "systemctl show --property=MainPID --value munge slurmctld slurmd"
        return {node: self.sh(units, node).split() for node in self.lab.nodes()}

    def slurm_confs(self):
        return {node: self.lab.run(node, "cat /etc/slurm/slurm.conf").stdout for node in self.lab.nodes()}

    def change_card(self, node, index, **changes):
        machine = self.lab.machine(node)
        cards = list(machine.cards)
        cards[index] = dataclasses.replace(cards[index], **changes)
        self.set_cards(node, cards)

    def set_cards(self, node, cards):
        self.lab.set_machine(node, dataclasses.replace(self.lab.machine(node), cards=tuple(cards)))

    def start_job(self, options):
        script = "while [ ! -e end-$SLURM_JOB_ID ]; do date +%s%N > beat-$SLURM_JOB_ID; sleep 1; done"
        submit = f"sbatch --parsable --no-requeue --output=/dev/null {options} --wrap '{script}'"
        job = Job(self, self.sh(submit, user=USER))
        eventually(lambda: job.state == "RUNNING")
        # It shows as running during its prolog, which would stop it for a fault that the test makes next.
        eventually(lambda: self.lab.run("controller", f"test -e /home/{USER}/beat-{job.id}").ok)
        return job

    def cancel_all(self):
        self.sh(f"scancel --user={USER}")
        eventually(lambda: not self.sh("squeue --noheader"))


@dataclasses.dataclass
class Job:
    slurm: Slurm
    id: str

    @property
    def state(self):
        return self.slurm.sh(f"squeue --noheader --states=all --jobs={self.id} --format=%T")

    def assert_alive(self):
        """In Slurm's accounting, and as a process that is still at work."""
        assert self.state == "RUNNING"
        read = f"cat /home/{USER}/beat-{self.id} || true"
        last = eventually(lambda: self.slurm.sh(read), 15)
        eventually(lambda: self.slurm.sh(read) not in (last, ""), 15)

    def end(self):
        """Let it finish by itself, which also shows that its node can still report to the controller."""
        self.slurm.sh(f"touch end-{self.id}", user=USER)
        eventually(lambda: self.state not in ("RUNNING", "COMPLETING"))
        assert self.state == "COMPLETED"
        # A cluster with new state counts from 1 again, and its job would end at once.
        self.slurm.sh(f"rm end-{self.id}", user=USER)
