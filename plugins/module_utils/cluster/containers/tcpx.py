"""Slurm's prolog and epilog for GPUDirect-TCPX: a receive datapath manager (RxDM) for each job on several nodes."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import output_of, run
from ...slurm.hostlist import expand
from ..host import files
from .layout import below, read_record

PROGRAM = "/usr/local/libexec/gpuyard-tcpx"
# Before 24.05 slurm.conf takes one Prolog and one Epilog. The site's own then stand in it behind this comment.
CHAINED = "# gpuyard-tcpx also runs "
# Only the images for A3 High machines have it.
TOPOLOGY = "/opt/tcpdirect_benchmark/gpu_rxq_configuration.textproto"

_CONFIG = "/etc/gpuyard/tcpx.json"
_LABEL = "gpuyard.tcpx.job"
_PULL_SECONDS = 900


@dataclass(frozen=True)
class Manager:
    job: str
    root: Path = Path("/")
    # It gives no documented sign of being ready.
    settle_seconds: float = 10

    @property
    def sockets(self) -> Path:
        return below(self.root, f"/run/tcpx-{self.job}")

    def start(self) -> None:
        images = read_record(below(self.root, _CONFIG))
        if not images:
            raise GpuyardError(f"{_CONFIG} is missing or damaged. Run site.yml.")
        # A requeued job keeps its id.
        self.stop()
        self._install_plugin(images["plugin"])
        self.sockets.mkdir()
        self.sockets.chmod(0o755)
        topology, name = below(self.root, TOPOLOGY), f"receive-datapath-manager-{self.job}"
        mounts = {below(self.root, "/var/lib/nvidia/lib64"): "/usr/local/nvidia/lib64"}
        mounts |= {path: str(path) for path in (topology.parent, self.sockets)}
        output_of(
            [
                *("docker", "run", "--detach", f"--name={name}", f"--label={_LABEL}={self.job}"),
                *("--privileged", "--cap-add=NET_ADMIN", "--network=host", "--gpus=all", "--ulimit=memlock=-1"),
                *(f"--volume={outside}:{inside}" for outside, inside in mounts.items()),
                "--env=LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/lib/lib32:/usr/lib/x86_64-linux-gnu",
                *("--entrypoint=/tcpgpudmarxd/build/app/tcpgpudmarxd", images["manager"]),
                *("--gpu_nic_preset", "manual", "--gpu_nic_topology", str(topology)),
                *("--gpu_shmem_type", "fd", "--uds_path", str(self.sockets)),
            ],
            _PULL_SECONDS,
        )
        time.sleep(self.settle_seconds)
        if run(["docker", "inspect", "--format={{.State.Running}}", name]).stdout.strip() != "true":
            logs = run(["docker", "logs", "--tail=10", name])
            raise GpuyardError(f"{name} stopped at once: {(logs.stdout + logs.stderr).strip()}")

    def stop(self) -> None:
        try:
            # By label, since a filter on the name would take job 12 for job 123.
            own = output_of(["docker", "ps", "--all", "--quiet", f"--filter=label={_LABEL}={self.job}"], 20).split()
            if own:
                # Given time, it takes its flow rules off the network cards.
                run(["docker", "stop", *own], 20)
                output_of(["docker", "rm", "--force", *own], 15)
        finally:
            shutil.rmtree(self.sockets, ignore_errors=True)

    def _install_plugin(self, image: str) -> None:
        """Once for each image: another job may have the library open."""
        folder = below(self.root, "/var/lib/tcpx")
        stamp = folder / "installed-by-gpuyard"
        if files.read_text(stamp) == image and any(folder.glob("lib64/*")):
            return
        output_of(["docker", "run", "--rm", f"--volume={folder.parent}:/var/lib", image, "install"], _PULL_SECONDS)
        if not any(folder.glob("lib64/*")):
            raise GpuyardError(f"{image} left nothing in {folder}/lib64. Correct gpuyard_tcpx_plugin_image.")
        files.write(stamp, image)


def faults(root: Path = Path("/")) -> list[str]:
    if below(root, TOPOLOGY).exists() and not shutil.which("docker"):
        return ["gpuyard_tcpx needs Docker on an A3 High node, and there is none. Install it, with NVIDIA's toolkit."]
    return []


def node_count(env: Mapping[str, str]) -> int:
    given = env.get("SLURM_JOB_NUM_NODES", "")
    return int(given) if given.isdecimal() else len(expand(env.get("SLURM_NODELIST", "")))


def main(root: Path = Path("/"), settle_seconds: float = 10) -> int:
    """A status other than 0 drains the node. Ours is that only if the job could not use TCPX."""
    env = dict(os.environ)
    key = {"prolog_slurmd": "Prolog", "epilog_slurmd": "Epilog"}.get(env.get("SLURM_SCRIPT_CONTEXT", ""))
    job = env.get("SLURM_JOB_ID", "")
    if key is None or not re.fullmatch(r"[0-9]+", job):
        print("gpuyard-tcpx: Slurm runs this as Prolog and Epilog, with a job's environment.", file=sys.stderr)
        return 2
    # slurmd gives its scripts no PATH.
    os.environ.setdefault("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin")
    manager = Manager(job, root, settle_seconds)
    try:
        if key == "Epilog" and manager.sockets.exists():
            manager.stop()
        elif key == "Prolog" and below(root, TOPOLOGY).exists() and node_count(env) > 1:
            manager.start()
    except (GpuyardError, OSError) as error:
        # slurmd logs a script's output only when it fails.
        print(f"gpuyard-tcpx: job {job}: {error}", file=sys.stderr)
        run(["logger", "--tag=gpuyard-tcpx", f"job {job}: {error}"], 5)
        if key == "Prolog":
            with contextlib.suppress(GpuyardError):
                manager.stop()
            return 1
    return _run_the_sites(key, env)


def _run_the_sites(key: str, env: Mapping[str, str]) -> int:
    """Run the site's own scripts as Slurm would: a pattern's matches in reverse order, until one fails."""
    conf = files.read_text(Path(env.get("SLURM_CONF", "/etc/slurm/slurm.conf"))) or ""
    for pattern in re.findall(f"^{CHAINED}{key}=(.+)$", conf, re.MULTILINE):
        for script in sorted(glob.glob(pattern), reverse=True) or [pattern]:
            try:
                status = subprocess.call([script], env=env)
            except OSError as error:
                print(f"gpuyard-tcpx: {key} {script}: {error.strerror}", file=sys.stderr)
                return 1
            if status:
                return status if status > 0 else 1
    return 0
