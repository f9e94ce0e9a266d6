"""Two real Slurm clusters behind one slurmdbd, in a container that has no network. The GPUs are links to /dev/null.

"home" is the login node's own: n1 runs jobs, and n2 and n3 are down. "far" has the node f1.
"""

import contextlib
import subprocess

from gpuyard.lab import images
from gpuyard.lab.engine import connect, locked
from gpuyard.target.transports import CommandResult
from tests.support.engine import docker, require_engine

USER = "ada"
MAX_JOBS, MAX_ARRAY = 400, 151
_SET_UP = rf"""
set -e
ip address add 127.0.0.2/8 dev lo
echo 127.0.0.1 n1 n2 n3 f1 >> /etc/hosts
useradd --create-home {USER}
install -d -o munge /run/munge; runuser -u munge -- munged
install -d -o mysql /run/mysqld
setsid mariadbd --user=mysql --loose-innodb_snapshot_isolation=OFF --innodb-flush-method=nosync &> /tmp/mariadb.log &
until mariadb -e 'CREATE DATABASE slurm_acct_db; CREATE USER slurm@localhost; GRANT ALL ON *.* TO slurm@localhost'; do
    sleep 0.2
done 2> /dev/null
cluster() {{
    mkdir -p "$2" "/var/spool/$1"
    printf '%s\n' "ClusterName=$1" SlurmctldHost=localhost "SlurmctldPort=$3" "SlurmdPort=$(($3 + 1))" \
        "StateSaveLocation=/var/spool/$1" "SlurmdSpoolDir=/var/spool/$1-node" "SlurmctldPidFile=/run/$1.pid" \
        "SlurmdPidFile=/run/$1-node.pid" SelectType=select/cons_tres SelectTypeParameters=CR_CPU GresTypes=gpu \
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none SlurmdParameters=config_overrides \
        AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=localhost \
        AccountingStorageEnforce=limits SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1 \
        MaxJobCount={MAX_JOBS} MaxArraySize={MAX_ARRAY} MinJobAge=3600 "${{@:4}}" > "$2/slurm.conf"
    [[ $(slurmd -V) == *" 22."* ]] || echo CgroupPlugin=disabled > "$2/cgroup.conf"
}}
cluster home /etc/slurm 6817 JobSubmitPlugins=lua 'NodeName=n1 CPUs=16 Gres=gpu:a100:1,gpu:l4:1' \
    'NodeName=n[2-3] CPUs=16 Port=[7002-7003] State=DOWN' 'PartitionName=main Nodes=n[1-3] Default=YES' \
    'PartitionName=spot Nodes=n1'
cluster far /etc/far 6827 'NodeName=f1 CPUs=16' 'PartitionName=other Nodes=f1 Default=YES'
ln -s /dev/null /dev/nvidia0; ln -s /dev/null /dev/nvidia1
printf 'NodeName=n1 Name=gpu Type=%s File=/dev/nvidia%s\n' a100 0 l4 1 > /etc/slurm/gres.conf
cat > /etc/slurm/job_submit.lua << 'END'
function slurm_job_submit(job)
    if job.comment == "move" then
        job.partition = "spot"
        slurm.log_user("Your job was moved to the partition spot,\nwhere it may be preempted.")
    end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
END
printf '%s\n' DbdHost=localhost SlurmUser=root StorageType=accounting_storage/mysql StorageUser=slurm \
    PidFile=/run/slurmdbd.pid > /etc/slurm/slurmdbd.conf
chmod 600 /etc/slurm/slurmdbd.conf
setsid slurmdbd -D &> /tmp/slurmdbd.log &
until ss -ltn | grep -q :6819; do sleep 0.2; done
for words in 'cluster home' 'cluster far' 'account team' 'user {USER} account=team'; do sacctmgr -i add $words; done
setsid slurmctld -D &> /tmp/home.log &
SLURM_CONF=/etc/far/slurm.conf setsid slurmctld -D &> /tmp/far.log &
setsid slurmd -D -N n1 &> /tmp/n1.log &
SLURM_CONF=/etc/far/slurm.conf setsid slurmd -D -N f1 &> /tmp/f1.log &
for each in home far; do
    until sinfo --clusters=$each --noheader --format=%T 2> /dev/null | grep -qx idle; do sleep 0.2; done
done
"""


class Site:
    """A Transport to the login node, as USER."""

    def __init__(self, container, environment=None):
        self.container, self._environment = container, environment or {}

    def with_environment(self, **variables):
        return Site(self.container, variables)

    def execute(self, script, stdin=b"", timeout=120, live=False, user=USER):
        flags = [f"--env={name}={value}" for name, value in self._environment.items()]
        argv = ["docker", "exec", "--interactive", f"--user={user}", *flags, self.container]
        done = subprocess.run([*argv, "sh", "-c", script], input=stdin, capture_output=True, timeout=timeout)
        return CommandResult(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    def run(self, script, user=USER):
        reply = self.execute(script, timeout=300, user=user)
        assert reply.code == 0, reply.text + reply.errors
        return reply.text.strip()


@contextlib.contextmanager
def slurm_site(system):
    require_engine()
    client, base = connect(), images.ensure_image(system, with_slurm=True)
    with locked(f"image-{system}-database"):
        if not images.exists(client, tag := f"{base}-database"):
            images._derive(client, base, images._installing(("mariadb-server", "slurmdbd")), tag)
    flags = ["--detach", "--rm", "--init", "--pull=never", "--network=none", "--hostname=localhost"]
    # It ends by itself if the tests are killed.
    site = Site(docker("run", *flags, "--cap-add=NET_ADMIN", tag, "sleep", "3600"))
    try:
        reply = site.execute(
            "cat > /tmp/set-up; timeout 240 bash /tmp/set-up || { tail /tmp/*.log; exit 1; }",
            _SET_UP.encode(),
            timeout=300,
            user="root",
        )
        assert reply.code == 0, reply.text + reply.errors
        yield site
    finally:
        docker("rm", "--force", site.container)
