"""Put a saved controller in place. Its state goes first: a slurmctld with files and no state kills every job."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ...common.errors import GpuyardError
from ...common.process import output_of, run
from ...slurm.config import load
from ..control import daemon, store
from ..host import files, munge_key, services, software
from . import census

_START_S = 300


def install_key(archive: Path, kept: Path) -> None:
    with tarfile.open(archive) as tar:
        member = tar.extractfile("munge.key")
        key = member.read() if member else b""
    if (old := munge_key.read()) and old != key:
        os.makedirs(kept, 0o700, exist_ok=True)
        files.write(kept / "munge.key", old, 0o400)
    munge_key.install(key)


def stop(running: Sequence[str]) -> None:
    """`running` are the jobs that the restore has taken into account."""
    with daemon.client(store.load()) as env:
        jobs = {} if env is None else census.queue(env)
    if new := [job["label"] for raw, job in jobs.items() if job["runs"] and raw not in running]:
        raise GpuyardError(f"These jobs have started meanwhile, so nothing was replaced: {', '.join(new)}.")
    services.systemctl("stop", "slurmctld")


def restore(archive: Path, kept: Path, release: str, first_id: int, hold: list[str], ended: list[str]) -> None:
    installed = software.installed_slurm() or "none"
    if not f"{installed}.".startswith(f"{release}."):
        raise GpuyardError(f"The backup is of Slurm {release}, and this host got {installed}. Set slurm_packages.")
    services.systemctl("stop", "slurmctld")
    with tempfile.TemporaryDirectory(prefix="gpuyard-restore-", dir="/var/tmp") as folder:
        new = Path(folder)
        unpack(archive, new)
        conf = (new / "etc" / "slurm.conf").read_text(errors="surrogateescape")
        settings = load({"slurm.conf": conf}).settings
        user = pwd.getpwnam(settings.get("slurmuser", "root"))
        shutil.copytree(new / "etc", new / "quiet", symlinks=True)
        output_of(["chown", "-hR", f"{user.pw_uid}:{user.pw_gid}", f"{new}/state", f"{new}/quiet"], timeout=900)
        os.chown(new, user.pw_uid, user.pw_gid)
        with _quiet_controller(new, conf, first_id, user) as env:
            _spare(hold, ended, env)
        _replace_state(new / "state", Path(settings.get("statesavelocation", "/var/spool")), kept)
        if (files.CONF_DIR / "slurmdbd.conf").exists():
            (new / "etc" / "slurmdbd.conf").unlink(missing_ok=True)
        for name, place in (("etc", files.CONF_DIR), ("gpuyard", files.STATE_DIR)):
            output_of(["cp", "-a", f"{place}/.", str(kept / name)], timeout=900)
            for each in (new / name).glob("*"):
                output_of(["cp", "-a", "--remove-destination", str(each), str(place)], timeout=900)
    (files.STATE_DIR / "receipt.json").unlink(missing_ok=True)
    services.enable("slurmctld")
    if complaint := daemon.start():
        raise GpuyardError(f"The backup is in place, but slurmctld does not start: {complaint}")


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        links = {PurePosixPath(member.name) for member in tar if member.issym()}
        for member in tar:
            for path in map(PurePosixPath, [member.name, *[member.linkname] * member.islnk()]):
                if path.is_absolute() or ".." in path.parts or links & set(path.parents) or member.isdev():
                    raise GpuyardError(f'The backup holds "{member.name}", which leads outside it. Use another.')
        # Owners and modes have to stay as they were.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(folder)


def quiet_conf(conf: str, own: Mapping[str, object]) -> str:
    """slurm.conf with these keys replaced, and with partitions that start no job."""
    lines = []
    for line in conf.replace("\\\n", "").split("\n"):
        key = line.partition("=")[0].strip().lower()
        if key == "partitionname":
            lines.append(re.sub(r"(?i)\sState=\S+", "", re.sub(r"(?<!\\)#.*", "", line)) + " State=DOWN")
        # With KeepPartState, the saved states would open them again.
        elif key not in ("reconfigflags", *map(str.lower, own)):
            lines.append(line)
    return "\n".join([*lines, *(f"{key}={value}" for key, value in own.items()), ""])


@contextlib.contextmanager
def _quiet_controller(new: Path, conf: str, first_id: int, user: pwd.struct_passwd) -> Iterator[dict[str, str]]:
    """A first start, on a port that no node or user knows. It proves the state, and saves it with the new first id."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    log, env = new / "log", {"SLURM_CONF": f"{new}/quiet/slurm.conf"}
    own = {"SlurmctldPort": port, "StateSaveLocation": new / "state", "SlurmctldPidFile": new / "pid"}
    if first_id < int(load({"slurm.conf": conf}).settings.get("maxjobid", 67043328)):
        own["FirstJobId"] = first_id
    # It may be a link to the site's own file.
    Path(env["SLURM_CONF"]).unlink()
    Path(env["SLURM_CONF"]).write_text(quiet_conf(conf, own), errors="surrogateescape")
    # This start saves every partition as down, and the real one has to find them as they were.
    partitions = {path: path.read_bytes() for path in (new / "state").glob("part_state*")}
    with log.open("wb") as output:
        child = subprocess.Popen(
            ["slurmctld", "-D"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **env},
            cwd=new,
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
        )
    try:
        deadline = time.monotonic() + _START_S
        while not run(["scontrol", "show", "config"], timeout=3, env=env).stdout.startswith("Configuration data"):
            if child.poll() is not None or time.monotonic() > deadline:
                said = services.faults((files.read_text(log) or "").splitlines()) or "it logged no error"
                raise GpuyardError(f"slurmctld does not start on the backup's state, so none was put in place: {said}")
            time.sleep(0.2)
        yield env
    finally:
        child.terminate()
        try:
            child.wait(_START_S)
        except subprocess.TimeoutExpired:
            child.kill()
            raise GpuyardError("slurmctld did not save the backup's state, so none was put in place.") from None
    # A backup from slurmctld's first minutes has no such file.
    for path in (new / "state").glob("part_state*"):
        path.unlink()
    for path, saved in partitions.items():
        files.write(path, saved, 0o600)
        os.chown(path, user.pw_uid, user.pw_gid)


def _spare(hold: Sequence[str], ended: Sequence[str], env: Mapping[str, str]) -> None:
    """Keep jobs that have run since the backup from running again, over their own results."""
    for raw, job in census.queue(env).items():
        if raw in hold and not job["runs"]:
            output_of(["scontrol", "uhold", raw], env=env)
        elif raw in hold or raw in ended:
            # Only a batch job can be requeued, and Slurm refuses this for the others.
            run(["scontrol", "update", f"JobId={job['label'].split()[0]}", "Requeue=0"], env=env)


def _replace_state(new: Path, state: Path, kept: Path) -> None:
    """The folder itself stays, since it may be a mount."""
    os.makedirs(kept, 0o700, exist_ok=True)
    state.mkdir(parents=True, exist_ok=True)
    os.chown(state, new.stat().st_uid, new.stat().st_gid)
    output_of(["cp", "-a", f"{state}/.", str(kept / "state")], timeout=3600)
    # The queue last: once it is there, a second restore and site.yml take the state for whole.
    for each in sorted(new.iterdir(), key=lambda path: path.name.startswith("job_state")):
        output_of(["cp", "-a", "--remove-destination", str(each), str(state)], timeout=3600)
    output_of(["sync", "--file-system", str(state)], timeout=900)
