"""Importing an image from a registry on loopback: against the three tools by hand, and with each compression."""

import itertools
import os
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.methods import COMPRESSIONS, DEFAULT_COMPRESSION

from tests.support.registry import Entry, Registry, entry, make_image, running_registry

from .results import Row, ratio

_LAYER, _TINY_LAYER = 250_000_000, 1_000_000
_NAME = "benchmark:1"


class _Time(NamedTuple):
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.1f} s ({self.cpu:.1f} s CPU)"


def measure(tiny: bool) -> list[Row]:
    """Each is run twice, in the order A B B A, and the quicker run counts."""
    size = _TINY_LAYER if tiny else _LAYER
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, running_registry(Path(name)) as registry:
        folder = Path(name)
        uri, output = _push(registry, folder, size, layers=4), folder / "ours.sqsh"
        theirs = [_by_hand(registry, folder)]
        ours = [_import(registry, uri, output, fresh=True) for _ in range(2)]
        theirs.append(_by_hand(registry, folder))
        again = min(_import(registry, uri, output, fresh=False) for _ in range(3))
    hand, first = min(theirs), min(ours)
    return [
        Row(
            f"{4 * size / 1e6:g} MB by hand: skopeo copy, umoci raw unpack, mksquashfs, rm", ", ".join(map(str, theirs))
        ),
        Row(f"{4 * size / 1e6:g} MB by gpuyard image import", ", ".join(map(str, ours))),
        ratio("First import / by hand, wall time", first.wall, hand.wall, "s", 1.1),
        ratio("First import / by hand, CPU time", first.cpu, hand.cpu, "s", 1.1),
        ratio("Unchanged import / by hand, wall time", again.wall, hand.wall, "s", 0.05),
        ratio("Unchanged import / by hand, CPU time", again.cpu, hand.cpu, "s", 0.05),
    ]


def measure_compression(tiny: bool) -> list[Row]:
    """pyxis starts a job by unpacking the whole file. Apptainer mounts it, and this job then reads every file."""
    rows, size = [], _TINY_LAYER if tiny else _LAYER
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, running_registry(Path(name)) as registry:
        folder = Path(name)
        uri, output = _push(registry, folder, size, layers=1), folder / "ours.sqsh"
        for compression in COMPRESSIONS:
            took = _import(registry, uri, output, fresh=True, options=["--compression", compression])
            figures = [f"{output.stat().st_size / 1e6:.0f} MB", f"import {took}"]
            unpacking = []
            for _ in range(3):
                unpacking.append(_timed([["unsquashfs", "-no-progress", "-d", folder / "root", output]]))
                shutil.rmtree(folder / "root")
            figures.append(f"unsquashfs {min(unpacking)}")
            if shutil.which("apptainer"):
                job: list[str | Path] = ["apptainer", "exec", "--userns", output, "sh", "-c", "tar -c /files | wc -c"]
                try:
                    figures.append(f"Apptainer {min(_timed([job]) for _ in range(3))}")
                except GpuyardError:
                    figures.append("Apptainer failed")
            rows.append(Row(f"{size / 1e6:g} MB, {compression}", ", ".join(figures)))
    return rows


def _push(registry: Registry, folder: Path, size: int, layers: int) -> str:
    files = _real_files(size // 5)
    layout = make_image(folder / "source", (_layer(files, size) for _ in range(layers)))
    uri = registry.push(layout, _NAME)
    shutil.rmtree(layout)
    return uri


def _layer(files: Iterator[Entry], wanted: int) -> Iterator[Entry]:
    size = 0
    while size < wanted:
        info, data = next(files)
        size += len(data)
        yield info, data


def _real_files(largest: int) -> Iterator[Entry]:
    """This machine's libraries and programs, which compress as an image's do."""
    for turn in itertools.count():
        # Where they run out they come again with every byte shifted, or mksquashfs would find the duplicates.
        shifted = bytes((value + turn) % 256 for value in range(256))
        for top in ("/usr/lib", "/usr/bin"):
            for path in sorted(Path(top).rglob("*")):
                found = path.lstat()
                if stat.S_ISREG(found.st_mode) and found.st_size < largest and os.access(path, os.R_OK):
                    yield entry(f"files/{turn}{path}", path.read_bytes().translate(shifted))


def _by_hand(registry: Registry, folder: Path) -> _Time:
    layout, root, output = folder / "layout", folder / "root", folder / "hand.sqsh"
    output.unlink(missing_ok=True)
    access = ["--src-tls-verify=false", f"--src-authfile={registry.auth_file}"]
    return _timed(
        [
            ["skopeo", "copy", *access, f"docker://{registry.address}/{_NAME}", f"oci:{layout}:image"],
            ["umoci", "raw", "unpack", "--rootless", "--image", f"{layout}:image", root],
            ["mksquashfs", root, output, "-all-root", "-no-progress", *COMPRESSIONS[DEFAULT_COMPRESSION].split()],
            ["rm", "-rf", layout, root],
        ]
    )


def _import(registry: Registry, uri: str, output: Path, fresh: bool, options: Sequence[str] = ()) -> _Time:
    if fresh:
        output.unlink(missing_ok=True)
    command: list[str | Path] = [Path(sys.executable).with_name("gpuyard"), "image", "import", uri, "-o", output]
    return _timed([[*command, "--method=skopeo", "--temp-dir", output.parent, *options]], registry.environment)


def _timed(commands: Sequence[Sequence[str | Path]], env: dict[str, str] | None = None) -> _Time:
    def cpu() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    os.sync()
    started = _Time(time.monotonic(), cpu())
    for command in commands:
        done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
        if done.returncode:
            raise GpuyardError(f"{command[0]} failed: {done.stderr[-2000:]}")
    return _Time(time.monotonic() - started.wall, cpu() - started.cpu)
