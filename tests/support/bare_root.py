"""A root folder that holds only a shell, entered in a user namespace, so that a test decides what a machine has."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SHELLS = ("dash", "bash", "busybox")


class BareRoot:
    def __init__(self, folder, shell="dash"):
        if subprocess.run(["unshare", "-r", "true"], capture_output=True).returncode:
            pytest.skip("needs user namespaces")
        self.folder = folder
        self.install(shell, "bin/sh")
        self.add("dev/null")

    def install(self, program, path):
        """Copy a program of this machine, with its libraries."""
        source = shutil.which(program, path=f"{Path(__file__).parents[2]}/.venv/bin:/usr/bin:/bin:/sbin") or program
        libraries = re.findall(r"(/\S+) \(", subprocess.run(["ldd", source], capture_output=True, text=True).stdout)
        for origin, target in {source: path, **{each: each[1:] for each in libraries}}.items():
            (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(origin, self.folder / target)

    def add(self, *paths, text="simulated\n", mode=0o755):
        for path in paths:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
            (self.folder / path).chmod(mode)

    def run(self, *argv, **variables):
        """As a user without root's rights."""
        enter = [shutil.which("unshare"), "--map-user=2000", "--map-group=2000", f"--root={self.folder}"]
        env = {"PATH": "/bin", "HOME": "/", **variables}
        return subprocess.run([*enter, *argv], env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
