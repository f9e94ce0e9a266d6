"""Enable pyxis only while this host's Slurm loads it. Runs in the role, and before each start of slurmd.

The line has to say "required": with "optional", a job whose container fails would run outside it. But slurmd does not
start without a required plugin. So the line names a copy that has passed, which no package upgrade replaces.
A node that has this copy and no line has lost pyxis, and is drained for it.
"""

from __future__ import annotations

import glob
import os
import re
import sys
from pathlib import Path

from ...common.errors import GpuyardError
from ...common.process import run
from ..host import files
from .layout import DROP_IN, RECORD, TESTED_COPY, below, folders, read_record

_FOLDERS = ("/usr/lib/*-linux-gnu/slurm*", "/usr/lib64/slurm", "/usr/lib/slurm", "/usr/local/lib*/slurm")


def packaged(root: Path = Path("/")) -> Path | None:
    found = (path for folder in _FOLDERS for path in sorted(glob.glob(f"{below(root, folder)}/spank_pyxis.so")))
    return next(map(Path, found), None)


def refusal(plugin: Path) -> str | None:
    """Have srun load the plugin, by the code that slurmd uses too. That needs no daemon."""
    conf = "ClusterName=trial\nSlurmctldHost=localhost\n"
    with files.staged({"slurm.conf": conf, "plugstack.conf": f"required {plugin}\n"}) as env:
        # Twice this stays within the time that systemd gives slurmd to start.
        outcome = run(["srun", "--help"], timeout=30, env=env)
    if outcome.ok and "--container-image" in outcome.stdout:
        return None
    made_for = re.search(r"Incompatible Slurm plugin.* version \(([0-9]+\.[0-9]+)", outcome.stderr)
    return (
        f"it was made for Slurm {made_for[1]}" if made_for else " ".join(outcome.stderr.split()) or "it adds no option"
    )


def settle(scratch: str, dry: bool = False, root: Path = Path("/")) -> tuple[bool, str | None]:
    """Bring the line in step with what loads. Return whether anything changed, and what is wrong with the package."""
    plugin, copy = packaged(root), below(root, TESTED_COPY)
    why = refusal(plugin) if plugin else "no package has installed spank_pyxis.so"
    stale = plugin is not None and not why and files.signature_of(copy) != f"{files.digest(plugin.read_bytes())}:644"
    if plugin and stale and not dry:
        files.write(copy, plugin.read_bytes())
    usable = not why or (copy.exists() and not refusal(copy))
    line = f"{files.MARK}\nrequired {TESTED_COPY} runtime_path={scratch}/pyxis\n"
    wanted = {str(below(root, DROP_IN)): line if usable else None}
    changed = bool(files.differing(wanted) if dry else files.put(wanted)) or stale
    if not why:
        return changed, None
    return changed, (
        f"This host's Slurm cannot load pyxis: {why}. "
        + ("The earlier pyxis stays in use. " if usable else "It is not enabled, so that slurmd can start. ")
        + "Name a build for this Slurm in gpuyard_container_packages, or take pyxis out of gpuyard_container_runtimes."
    )


def make_folders(scratch: str, dry: bool = False, root: Path = Path("/")) -> bool:
    wanted = {below(root, path): mode for path, mode in folders(scratch).items()}
    wrong = {path: mode for path, mode in wanted.items() if not _is_own_folder(path, mode)}
    before = os.umask(0o022)
    try:
        for path, mode in () if dry else wrong.items():
            path.mkdir(parents=True, exist_ok=True)
            os.chown(path, os.geteuid(), -1)
            path.chmod(mode)
    finally:
        os.umask(before)
    return bool(wrong)


def _is_own_folder(path: Path, mode: int) -> bool:
    """Whoever owns a shared folder can replace what others have in it."""
    return path.is_dir() and (path.stat().st_uid, path.stat().st_mode & 0o7777) == (os.geteuid(), mode)


def main(root: Path = Path("/")) -> int:
    problem: str | None
    try:
        record = read_record(below(root, RECORD))
        if "pyxis" not in record.get("runtimes", ()):
            return 0
        # pyxis also keeps slurmd from starting if it cannot make its folder.
        make_folders(record["scratch"], root=root)
        _, problem = settle(record["scratch"], root=root)
    except (GpuyardError, OSError) as error:
        below(root, DROP_IN).unlink(missing_ok=True)
        problem = f"{error}. pyxis is not enabled, so that slurmd can start."
    if problem:
        print(f"gpuyard-pyxis: {problem}", file=sys.stderr)
    return 0
