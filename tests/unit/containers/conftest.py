import os

import pytest


class Host:
    """A folder that stands for a host's root."""

    def __init__(self, root):
        self.root = root

    def __getitem__(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, text="", mode=0o644):
        self[path].parent.mkdir(parents=True, exist_ok=True)
        self[path].write_text(text)
        self[path].chmod(mode)
        return self[path]

    def program(self, name, script):
        self.write(f"/tools/{name}", f"#!/bin/sh\n{script}\n", 0o755)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools{os.pathsep}{os.environ['PATH']}")
    made = Host(tmp_path)
    made.write("/proc/self/ns/user")
    made.write("/proc/self/mounts", "/dev/vda1 / ext4 rw,relatime 0 0\n")
    return made
