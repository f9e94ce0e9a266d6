"""The scripts that slurm.conf names: where each runs, and whether it can."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...slurm.syntax import parse
from .files import CONF_DIR

_NODES, _CONTROLLER = ("compute",), ("controller",)
# By the key in lower case. Every host may call srun.
PLACES = {
    **dict.fromkeys(("prolog", "epilog", "taskprolog", "taskepilog"), _NODES),
    **dict.fromkeys(("healthcheckprogram", "unkillablestepprogram", "rebootprogram"), _NODES),
    **dict.fromkeys(("prologslurmctld", "epilogslurmctld", "resvprolog", "resvepilog", "mailprog"), _CONTROLLER),
    **dict.fromkeys(("resumeprogram", "resumefailprogram", "suspendprogram"), _CONTROLLER),
    **dict.fromkeys(("slurmctldprimaryonprog", "slurmctldprimaryoffprog"), _CONTROLLER),
    **dict.fromkeys(("srunprolog", "srunepilog"), ("login", "controller", "compute")),
}
OURS = "/usr/local/libexec/gpuyard-"
# The one obstacle that is none to root.
PRIVATE = "may be run only by its owner or group"

# Where Slurm takes one script and that is ours, the admin's stands in a comment, and ours runs it.
# So a script's name arrives, and is rolled back, together with slurm.conf.
CHAINED = "# gpuyard also runs "
_CHAINED = re.compile(r"^# gpuyard(?:-tcpx)? also runs (\w+)=(.+)$", re.MULTILINE)


def chained_in(slurm_conf: str) -> list[tuple[str, str]]:
    return _CHAINED.findall(slurm_conf)


def named_by(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield the key and the full path, or pattern, of each script that is not gpuyard's."""
    for key, value in pairs:
        if key.lower() in PLACES and value.strip() and not value.startswith(OURS):
            # RebootProgram alone takes arguments.
            yield key, str(CONF_DIR / (value.split()[0] if key.lower() == "rebootprogram" else value))


def paths_in(files: Mapping[str, str]) -> list[str]:
    # Most of a large file is nodes, which are not worth parsing here.
    short = {name: re.sub(r"(?m)^NodeName=[^\\\n]*$", "", text) for name, text in files.items() if name != "gres.conf"}
    pairs = [pair for line in parse("slurm.conf", short.get).lines for pair in line.pairs]
    return [path for _, path in named_by([*pairs, *chained_in(files.get("slurm.conf", ""))])]


def obstacle_of(path: str) -> str:
    """Return why the script cannot run, or "". A pattern may match nothing."""
    if re.search(r"[*?\[]", path):
        found = ((match, _obstacle(Path(match))) for match in sorted(glob.glob(path)))
        return next((f"matches {match}, which {why}" for match, why in found if why not in ("", PRIVATE)), "")
    return _obstacle(Path(path))


def text_obstacle(start: str) -> str:
    """The same, by a script's first line alone."""
    if not start.startswith("#!"):
        return 'does not begin with "#!" and an interpreter'
    return "has Windows line ends" if start.partition("\n")[0].endswith("\r") else ""


def _obstacle(path: Path) -> str:
    try:
        if not path.is_file():
            return "is not a file" if path.exists() else "does not exist"
        mode = path.stat().st_mode
        with path.open("rb") as stream:
            start = stream.read(256).decode("utf-8", "replace")
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if not mode & 0o111:
        return "is not executable"
    if not start.startswith("\x7fELF"):
        interpreter = next(iter(start[2:].split()), "")
        if why := text_obstacle(start):
            return why
        if not os.access(interpreter, os.X_OK):
            return f"needs the interpreter {interpreter}, which is missing"
    return "" if mode & 0o001 else PRIVATE
