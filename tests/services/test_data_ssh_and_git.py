"""NAS and git against a real sshd, and git against `git http-backend` behind a password. All on loopback."""

import base64
import contextlib
import getpass
import http.server
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path
from random import Random

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from tests.support.minio import free_port, installed, wait_for
from tests.support.staging import files, isolated, never_shown

TOKEN = "planted t0ken'$(x)-55aa"


@pytest.fixture
def project(tmp_path, monkeypatch):
    return isolated(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    """Gives an entry of NAS_NODES."""
    folder, port = tmp_path_factory.mktemp("sshd"), free_port()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    settings = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no"]
    settings += ["PidFile=none", "PasswordAuthentication=no", f"SetEnv=HOME={folder} PATH={os.defpath}"]
    command = [installed("sshd", "openssh"), "-Def", "/dev/null", "-h", folder / "host"]
    with subprocess.Popen([*command, *(f"-o{each}" for each in settings)]) as server:

        def answers():
            assert server.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(answers)
            node = {"HOST": "127.0.0.1", "PORT": port, "USERNAME": getpass.getuser()}
            yield node | {"ssh_key_file": f"{folder}/user", "host_key": (folder / "host.pub").read_text()}
        finally:
            server.terminate()


def only_these_programs(project, monkeypatch, *names):
    (project.root / "bin").mkdir()
    for name in ("sh", "dd", "rm", "cat", "ssh", *names):
        (project.root / "bin" / name).symlink_to(installed(name, "."))
    monkeypatch.setenv("PATH", str(project.root / "bin"))


@pytest.mark.parametrize("tools", [["rsync"], []], ids=["rsync", "ssh alone"])
def test_nas_data_is_mirrored_resumed_and_kept_up_to_date(project, sshd, tools, monkeypatch, tmp_path_factory):
    share = tmp_path_factory.mktemp("nas") / "a [b]* 'c' $(d)"
    content = {"-n": b"1", "#x": b"", "sub/line\nbreak \udcff*": b"2", "zbig": Random(0).randbytes(5 << 20)}
    (share / "sub").mkdir(parents=True)
    for name, value in content.items():
        (share / name).write_bytes(value)
    (share / "link").symlink_to("-n")
    only_these_programs(project, monkeypatch, *tools)
    project.credentials = {"NAS_NODES": [sshd | {"NAME": "dead", "PORT": free_port()}, sshd]}
    entry, execute = {"nas": {"path": str(share)}}, project.transport.execute
    with monkeypatch.context() as limited, pytest.raises(GpuyardError):
        limited.setattr(project.transport, "execute", lambda s, *a, **k: execute(f"ulimit -f 4096\n{s}", *a, **k))
        project.copy(entry)
    assert not list(project.folder.glob("**/current.json"))
    assert bool(list(project.folder.glob("**/scratch/zbig"))) == bool(tools)

    assert files(project.copy(entry)) == content | {"link": b"1"}
    assert "dead: ssh: connect to host" in project.said[0]

    (share / "-n").write_bytes(b"9")
    (share / "zbig").unlink()
    del content["zbig"]
    assert files(project.copy(entry)) == content | {"-n": b"9", "link": b"9"}


def test_a_mirror_stands_in_for_a_nas_that_is_away_but_not_for_one_that_refuses(project, sshd):
    (project.root / "share").write_text("x")
    entry, away = {"nas": {"path": str(project.root / "share")}}, sshd | {"PORT": free_port()}
    refusing = sshd | {"USERNAME": "no-such-user"}

    def provider(*nodes):
        project.credentials = {"NAS_NODES": list(nodes)}
        return project.stage(entry).columns["data_provider_type"]

    assert [provider(sshd, sshd), provider(away, away)] == ["nas", "nas (stale mirror)"]
    with pytest.raises(GpuyardError, match="Permission denied"):
        provider(away, refusing)


def test_a_host_with_another_key_is_refused(project, sshd):
    wrong = Path(sshd["ssh_key_file"] + ".pub").read_text()
    for key in (wrong, ""):
        project.credentials = {"NAS_NODES": [sshd | {"host_key": key}]}
        with pytest.raises(GpuyardError, match="its host key is unknown or has changed"):
            project.copy({"nas": {"path": str(project.root / "HOME")}})


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, text, **submodules):
    """Each submodule is a URL and a commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init")
    (folder / "file").write_text(text)
    git(folder, "add", "file")
    for name, (url, at) in submodules.items():
        with (folder / ".gitmodules").open("a") as file:
            file.write(f'[submodule "{name}"]\npath = {name}\nurl = {url}\n')
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{at},{name}")
        git(folder, "add", ".gitmodules")
    git(folder, "commit", "-m", text)
    return git(folder, "rev-parse", "HEAD")


@contextlib.contextmanager
def git_server(root, login):
    """Gives its URL, and each request's path and login."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            seen.append((self.path, given))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if given != login:
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            cgi = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "PATH": os.defpath}
            cgi |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_PROJECT_ROOT": str(root)}
            command = [shutil.which("git"), "http-backend"]
            answer = subprocess.check_output(command, input=body, env=cgi | {"GIT_HTTP_EXPORT_ALL": "1"})
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def test_a_private_repository_comes_with_its_submodules_and_is_cached_by_commit(project, capfd):
    served = project.root / "served"
    git(project.root, "config", "--global", "credential.helper", "store")
    project.credentials = {"HUB": {"username": "me", "password": TOKEN}}
    with git_server(served, f"me:{TOKEN}") as (private, seen), git_server(served, "") as (public, _):
        own, other = commit(served / "own", "own"), commit(served / "other", "other")
        head = commit(served / "top", "one", own=("../own", own), other=(f"{public}/other", other))
        with never_shown(TOKEN, project, capfd):
            first = project.check_out(f"{private}/top", "HUB")
        seen.clear()
        assert project.check_out(f"{private}/top", "HUB") == first
        assert not [path for path, _ in seen if path.endswith("/git-upload-pack")]
        newer = commit(served / "top", "two")
        second = project.check_out(f"{private}/top", "HUB")
        with pytest.raises(GpuyardError, match="If it is private, name an entry"):
            project.check_out(f"{private}/top")

    assert (first.commit, second.commit) == (head, newer)
    assert [files(first.path)[name] for name in ("file", "own/file", "other/file")] == [b"one", b"own", b"other"]
    assert files(second.path)["file"] == b"two"


def test_the_password_does_not_go_to_a_submodule_elsewhere(project):
    served = project.root / "served"
    project.credentials = {"HUB": {"username": "me", "password": TOKEN}}
    with git_server(served, f"me:{TOKEN}") as (private, _), git_server(served, "some:other") as (elsewhere, seen):
        commit(served / "top", "one", sub=(f"{elsewhere}/sub", commit(served / "sub", "sub")))
        with pytest.raises(GpuyardError, match="cannot check out"):
            project.check_out(f"{private}/top", "HUB")

    assert {login for _, login in seen} == {""}
    assert not list(project.folder.glob("checkouts/*/*"))


def test_a_repository_comes_by_ssh_key_from_a_known_host_only(project, sshd, capfd):
    head = commit(project.root / "served", "one")
    url = f"ssh://127.0.0.1:{sshd['PORT']}{project.root}/served"
    project.credentials = {"HUB": sshd | {"host_key": ""}}
    with pytest.raises(GpuyardError, match="host key is unknown"):
        project.check_out(url, "HUB")

    project.credentials = {"HUB": sshd}
    with never_shown(Path(sshd["ssh_key_file"]).read_text().splitlines()[4], project, capfd):
        assert project.check_out(url, "HUB").commit == head
