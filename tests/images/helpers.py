import subprocess
import sys
import tarfile
import time
from pathlib import Path

from tests.support.registry import directory, entry, symlink

GPUYARD = str(Path(sys.executable).with_name("gpuyard"))

AWKWARD_LAYERS = (
    [
        directory("data"),
        entry("data/kept", "kept"),
        entry("data/deleted", "deleted"),
        directory("opaque"),
        entry("opaque/old", "old"),
        directory("closed", 0o000),
        entry("closed/secret", "secret", 0o000),
        entry("closed/gone", "gone", 0o000),
        directory("read-only", 0o555),
        entry("read-only/run", "run", 0o011),
        entry("data/setuid", "setuid", 0o4755),
        entry("data/owned", "owned", 0o640, uid=1234, gid=1234),
        entry("data/linked", type=tarfile.LNKTYPE, linkname="data/kept"),
        symlink("data/absolute", "/data/kept"),
        entry("data/späce and ünicode", "text"),
        entry("dev/null", mode=0o666, type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("etc/environment", "OWN=hidden\n"),
        entry("etc/rc.local", "exit 9\n", 0o755),
    ],
    [
        directory("data"),
        entry("data/.wh.deleted"),
        directory("opaque"),
        entry("opaque/.wh..wh..opq"),
        entry("opaque/new", "new"),
        directory("closed", 0o000),
        entry("closed/.wh.gone"),
        directory("read-only", 0o555),
        entry("read-only/added", "added"),
        entry("unlisted/parent/file", "file"),
    ],
)
AWKWARD_CONFIG = {
    "Env": ["PATH=/bin", "GREETING=hello  world", "EMPTY="],
    "Entrypoint": ["/bin/sh", "-c", 'printf "[%s]" "$PWD" "$GREETING" "$@"', "sh"],
    "Cmd": ["it's", "$HOME *"],
    "WorkingDir": "/work/my project",
    "Volumes": {"/data": {}},
    "Labels": {"note": "two\nlines"},
}


def gpuyard(*arguments, **options):
    return subprocess.run([GPUYARD, "image", "import", *map(str, arguments)], capture_output=True, text=True, **options)


def read(image, name):
    return subprocess.check_output(["unsquashfs", "-cat", image, name], text=True)


def listing(image):
    """Each path's mode and owner, and a link's target."""
    found = {}
    for line in subprocess.check_output(["unsquashfs", "-lln", image], text=True).splitlines():
        name, _, target = line.partition(" squashfs-root")[2].partition(" -> ")
        found[name or "/"] = " ".join([*line.split()[:2], target]).strip()
    return found


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.02)


def litter(place):
    return [path.name for name in ("out", "temp") for path in (place / name).iterdir() if path.suffix != ".sqsh"]
