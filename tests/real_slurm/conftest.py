"""`slurm_box`: the real daemons of one Slurm release, in a container that has no network."""

import base64
import io
import os
import re
import shlex
import tarfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import parse_release
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check.nodes import layout_of

from gpuyard.lab.engine import connect
from gpuyard.lab.images import ensure_image

# `await NAME PID COMMAND` gives 0 once the command succeeds, 1 if the daemon died first, and 2 if neither happens.
SHELL_FUNCTIONS = """
await() {
    name=$1 pid=$2; shift 2
    for _ in $(seq 1500); do
        "$@" && return 0
        kill -0 "$pid" 2>/dev/null || return 1
        sleep 0.02
    done
    echo "$name neither came up nor stopped"; return 2
}
start() {
    name=$1; shift
    : > "/run/box/$name.log"
    "$name" -D "$@" >> "/run/box/$name.log" 2>&1 &
    echo $! > "/run/box/$name.pid"
}
stop() {
    for file in /run/box/*.pid; do
        [ -e "$file" ] || continue
        read -r pid < "$file"
        kill -9 -- "-$pid" 2>/dev/null
        while kill -0 "$pid" 2>/dev/null; do sleep 0.005; done
    done
    rm -f /run/box/*
}
serving() { grep -q 'Running as primary' /run/box/slurmctld.log && scontrol ping > /dev/null; }
start_controller() {
    start slurmctld -c
    await slurmctld $! serving || { code=$?; cat /run/box/slurmctld.log; exit $code; }
}
set -m
"""


class SlurmBox:
    """`files` is what `read_folder` gives. Each call that takes it starts from a clean machine.

    The first SlurmctldHost is replaced by this machine, and every node's name resolves to it.
    The GPUs are simulated: their device files are links to /dev/null.
    """

    def __init__(self, container):
        self._container = container
        self.release = parse_release(self.run("slurmctld", "-V")[1])
        # Slurm resolves no name at all on a machine whose only address is 127.0.0.1.
        code, output = self.shell(
            "set -e; ip address add 127.0.0.2/8 dev lo; mkdir /run/box;"
            "install -d -o munge /run/munge; runuser -u munge -- munged"
        )
        assert code == 0, output

    def run(self, *argv):
        """Run a command such as `sinfo` against the controller that was started last. Return its status and output."""
        code, output = self._container.exec_run(["timeout", "60", *argv])
        return code, output.decode(errors="replace")

    def add_module_utils(self):
        """Put the collection's code for hosts in /opt/module_utils."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(Path(__file__).parents[2] / "plugins/module_utils", "module_utils")
        self._container.put_archive("/opt", archive.getvalue())

    def controller_accepts(self, files):
        """Start slurmctld and leave it running. Return whether it came up, and its log."""
        code, log = self.shell(self._install(files) + "start_controller; cat /run/box/slurmctld.log")
        assert code in (0, 1), log
        return code == 0, log

    def slurmd_gres(self, files, node):
        """Return the status and output of `slurmd -G` on `node`."""
        return self.shell(self._install(files) + self._become(files, node) + 'timeout 30 slurmd -G -N "$1"', node)

    def register(self, files, node):
        """Start both daemons. Return the node's state once it has registered, None if a daemon stopped, and the logs.

        The box has no cgroups to give, so `files` must use no cgroup plugin, and the node's address must be loopback.
        """
        code, log = self.shell(
            self._install(files)
            + self._become(files, node)
            + """
            start_controller
            start slurmd -N "$1"
            registered() { scontrol show node "$1" | grep -q 'SlurmdStartTime=2'; }
            await slurmd $! registered "$1"; code=$?
            cat /run/box/*.log; scontrol show node "$1"; exit $code
            """,
            node,
        )
        assert code in (0, 1), log
        return (re.findall(r" State=(\S+)", log)[-1] if code == 0 else None), log

    def _install(self, files):
        config = _load(files)
        # Debian's Slurm spends ten seconds on each name that does not resolve.
        names = {node.get("nodeaddr", node.get("nodehostname", name)) for name, node in config.nodes.items()}
        hosts = "".join(f"127.0.0.1 {name}\n" for name in ["localhost", *sorted(names)])
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for name, text in {**files, ".hosts": hosts}.items():
                data = text if isinstance(text, bytes) else text.encode()
                data = re.sub(rb"(?im)^SlurmctldHost=[\w.-]+(\([\w.:-]+\))?", b"SlurmctldHost=localhost", data, count=1)
                member = tarfile.TarInfo(f"staged/{name}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        # Docker's own copy is slow, so it is kept for what does not fit in a command line.
        unpack = f"base64 -d <<< {base64.b64encode(archive.getvalue()).decode()} | tar -xzm -C /"
        if len(unpack) > 50_000:
            self._container.put_archive("/", archive.getvalue())
            unpack = ""
        settings = config.settings
        state = settings.get("statesavelocation", "/var/spool")
        folders = [os.path.dirname(value) for key, value in settings.items() if key.endswith(("logfile", "pidfile"))]
        return f"""
            stop
            {unpack}
            rm -rf /etc/slurm /dev/nvidia* /dev/dri /dev/kfd /var/spool/slurmd {shlex.quote(state)}
            mv /staged /etc/slurm
            cat /etc/slurm/.hosts > /etc/hosts
            install -d -m 1777 {shlex.join([state, "/var/spool/slurmd", *filter(None, folders)])}
            """

    def _become(self, files, node):
        config = _load(files)
        paths = {path for line in config.gres_of(node) for device in line.devices for path in device}
        sockets, cores, threads, _ = layout_of(config.nodes.get(node, {}))
        return f"""
            for path in {shlex.join(sorted(path for path in paths if path.startswith("/dev/")))}; do
                mkdir -p "${{path%/*}}"; [ -e "$path" ] || ln -s /dev/null "$path"
            done
            export HWLOC_SYNTHETIC="package:{sockets} core:{cores} pu:{threads}"
            """

    def shell(self, script, *arguments):
        return self.run("bash", "-c", SHELL_FUNCTIONS + script, "box", *arguments)


def _load(files):
    return load({name: text for name, text in files.items() if isinstance(text, str)})


@pytest.fixture(scope="session", params=["debian12", "debian13"])
def slurm_box(request):
    try:
        client = connect()
    except GpuyardError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    container = client.containers.run(
        ensure_image(request.param, with_slurm=True),
        # If the tests are killed, the container still goes away.
        ["sleep", "1800"],
        hostname="localhost",
        network_mode="none",
        cap_add=["NET_ADMIN"],
        mem_limit="2g",
        pids_limit=1024,
        init=True,
        auto_remove=True,
        detach=True,
    )
    try:
        yield SlurmBox(container)
    finally:
        container.kill()
