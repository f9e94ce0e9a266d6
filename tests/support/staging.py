"""A project with data.json and credential.json, for the tests of data providers."""

import contextlib
import json
import os
import threading
from pathlib import Path

from gpuyard.formats.models.credentials import read_credentials
from gpuyard.formats.models.data import checkout, staging
from gpuyard.formats.models.data.sources import read_sources
from gpuyard.formats.models.model import Model
from gpuyard.target.transports import Local
from tests.support.messages import logged


class Project:
    def __init__(self, root, transport=None, folder=None):
        self.root, self.transport, self.folder = root, transport or Local(), folder or root / "folder"
        self.credentials, self.environ, self.said = {}, {}, logged()

    def stage(self, entry, mirror=None, dry_run=False):
        sources = read_sources(None, {"set": entry})
        return staging.stage(["set"], sources, self.root, mirror, *self._rest(), dry_run)

    def copy(self, entry):
        return Path(self.stage(entry).mounts[0].source)

    def check_out(self, url, cred="", dry_run=False):
        return checkout.check_out(Model("m", url=url, cred=cred), *self._rest(), dry_run)

    def _rest(self):
        file = self.root / "credential.json"
        file.touch(0o600)
        file.write_text(json.dumps(self.credentials))
        credentials = read_credentials(self.root, self.environ)
        return credentials, self.transport, str(self.folder)


def isolated(tmp_path, monkeypatch):
    """Return a project that sees nothing of the user's own AWS, git or proxy settings."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GIT_", "SSH_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("HOME", "TMPDIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    return Project(tmp_path)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextlib.contextmanager
def never_shown(secret, project, capfd):
    """Fail if the secret turns up in a process listing, in the output or in a file that stays behind."""
    listings, done = set(), threading.Event()

    def watch():
        while not done.wait(0.01):
            for path in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    line = (path / "cmdline").read_bytes()
                    if any(word in line for word in (b"gpuyard-login", b"runpy")) or secret.encode() in line:
                        listings.add(line)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert listings, "the watcher saw none of our processes"
    left = [content for name, content in files(project.root).items() if name != "credential.json"]
    for text in (*listings, *left, "".join((*capfd.readouterr(), *project.said)).encode()):
        assert secret.encode() not in text
