"""--host against a real sshd on loopback, whose log counts the logins. The key's passphrase stands for a second factor.

Slurm's commands are stand-ins.
"""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.target.transports import ssh, ssh_master
from gpuyard.target.transports.ssh import Ssh
from tests.support import stand_in_slurm
from tests.support.minio import free_port, installed, wait_for


class Site:
    def __init__(self, folder, runtime, stack):
        self.folder, self.runtime, self.port, self._stack = folder, runtime, free_port(), stack
        for name, phrase in (("host", ""), ("user", "phrase")):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-a1", "-N", phrase, "-f", folder / name], check=True)
        (folder / "known").write_text(f"site {(folder / 'host.pub').read_text()}")
        (folder / "askpass").write_text(f"#!/bin/sh\necho >> {folder}/prompts; echo phrase\n")
        (folder / "askpass").chmod(0o755)
        (folder / "prompts").touch()
        self.configure()

    def configure(self, *more):
        lines = ["HostName 127.0.0.1", f"Port {self.port}", "HostKeyAlias site", "IdentitiesOnly yes", "LogLevel ERROR"]
        lines += [f"UserKnownHostsFile {self.folder}/known", f"IdentityFile {self.folder}/user", "IdentityAgent none"]
        (self.folder / "ssh.cfg").write_text("\n".join([*more, *lines, ""]))

    def serve(self, *more):
        folder = self.folder
        settings = [*more, f"ListenAddress=127.0.0.1:{self.port}", f"AuthorizedKeysFile={folder}/user.pub"]
        settings += ["StrictModes=no", "PidFile=none", "PasswordAuthentication=no", "PerSourcePenalties=no"]
        settings += ["KbdInteractiveAuthentication=no", f"SetEnv=HOME={folder} PATH={folder}/bin:{os.defpath}"]
        command = [installed("sshd", "openssh"), "-Df", "/dev/null", "-h", folder / "host", "-E", folder / "log"]
        server = self._stack.enter_context(subprocess.Popen([*command, *(f"-o{each}" for each in settings)]))
        self._stack.callback(server.terminate)
        wait_for(lambda: (folder / "log").exists() and "Server listening" in self.log)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    @property
    def prompts(self):
        return len((self.folder / "prompts").read_text())

    def masters(self):
        sockets = (path for path in self.runtime.rglob("*") if path.is_socket())
        checks = (["ssh", "-F", "/dev/null", "-S", path, "-O", "check", "any"] for path in sockets)
        said = "".join(subprocess.run(check, capture_output=True, text=True).stderr for check in checks)
        return [int(pid) for pid in re.findall(r"pid=(\d+)", said)]


@pytest.fixture
def site(tmp_path, monkeypatch):
    stand_in_slurm.install(tmp_path, monkeypatch)
    # pytest's own folders are too deep for a socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as runtime, contextlib.ExitStack() as stack:
        site = Site(tmp_path, Path(runtime), stack)
        variables = {"GPUYARD_SSH": f"ssh -F {shlex.quote(str(tmp_path))}/ssh.cfg", "XDG_RUNTIME_DIR": runtime}
        variables |= {"SSH_ASKPASS": f"{tmp_path}/askpass", "SSH_ASKPASS_REQUIRE": "force", "GPUYARD_HOST": "login"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("GPUYARD_SSH_PERSIST", raising=False)
        yield site
        for pid in site.masters():
            os.kill(pid, signal.SIGTERM)


def gpuyard(*words):
    """Through pipes, which a master must not hold open."""
    command = [Path(sys.executable).with_name("gpuyard"), *map(str, words)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_submission_and_all_that_follows_take_one_login(site, tmp_path, monkeypatch):
    site.serve()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    run = gpuyard("submit", "--snapshot", "--", "sh", "-c", "echo hello; echo 1 > model").strip()
    stand_in_slurm.run_task(Client().records.find(run))

    assert gpuyard("logs", "-f", run) == "hello\n" and "succeeded" in gpuyard("status", run)
    assert Path(gpuyard("fetch", run).strip(), "model").read_text() == "1\n"
    assert (site.logins, site.prompts) == (1, 1)
    assert (site.runtime / "gpuyard-ssh").stat().st_mode & 0o777 == 0o700


def test_submissions_at_once_share_a_login_with_few_sessions_and_each_is_queued_once(site, tmp_path):
    site.serve("MaxSessions=2", "MaxStartups=2")

    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: gpuyard("submit", "true").strip(), range(8)))

    queued = (tmp_path / "bin/queued").read_text()
    assert sorted(re.findall(r"--job-name=true\.(\S+)", queued)) == sorted(runs)
    assert (site.logins, site.prompts) == (1, 1)


def held_session():
    """A command that keeps its session until it is closed."""
    stream = Ssh("login").stream("exec yes")
    next(stream)
    return contextlib.closing(stream)


def test_a_command_waits_for_a_session_and_in_the_end_takes_a_login_of_its_own(site, monkeypatch):
    site.serve("MaxSessions=1")
    with ThreadPoolExecutor(1) as pool:
        with held_session():
            before = site.log.count("no more sessions")
            waiting = pool.submit(Ssh("login").execute, "echo ran")
            wait_for(lambda: site.log.count("no more sessions") > before)
        assert (waiting.result().output, site.logins) == (b"ran\n", 1)

    with held_session():
        monkeypatch.setattr(ssh, "_SESSION_PATIENCE_S", 0)
        assert (Ssh("login").execute("echo ran").output, site.logins) == (b"ran\n", 2)


@pytest.mark.parametrize("persist", ["600", "0"])
def test_a_login_is_tried_again_while_sshd_is_busy(site, monkeypatch, persist):
    site.serve("MaxStartups=1")
    monkeypatch.setenv("GPUYARD_SSH_PERSIST", persist)
    with ThreadPoolExecutor(1) as pool:
        with socket.create_connection(("127.0.0.1", site.port)) as other:
            other.recv(1)
            waiting = pool.submit(Ssh("login").execute, "echo ran")
            wait_for(lambda: "maxstartups" in site.log.lower())

        assert (waiting.result().output, site.logins, site.prompts) == (b"ran\n", 1, 1)


@pytest.mark.parametrize("jump_host", [None, "gate"])
def test_a_refused_login_is_not_tried_again_and_says_why(site, tmp_path, jump_host):
    site.serve(f"AuthorizedKeysFile={tmp_path}/none")

    reply = Ssh("login", jump_host).execute("true")

    assert reply.code is None and "Permission denied" in reply.errors and "debug1" not in reply.errors
    assert site.log.count("Connection closed by authenticating") <= 1 and not site.masters()


@pytest.mark.parametrize("in_config", [False, True])
def test_a_jump_host_takes_one_login_too(site, in_config):
    site.serve()
    site.configure(*["Host login", "ProxyJump gate", "Host *"] * in_config)

    replies = [Ssh("login", None if in_config else "gate").execute("echo ran") for _ in range(3)]

    assert [reply.output for reply in replies] == [b"ran\n"] * 3 and site.logins == 2


def test_a_dead_master_is_replaced_and_the_script_that_it_ran_is_not_sent_again(site, tmp_path):
    site.serve()
    assert Ssh("login").execute("true").code == 0
    (master,) = site.masters()

    cut = Ssh("login").execute(f"echo >> {tmp_path}/ran; kill -KILL {master}; exec yes")

    assert cut.code is None and "lost" in cut.errors and (tmp_path / "ran").read_text() == "\n"
    assert (Ssh("login").execute("echo ran").output, site.logins) == (b"ran\n", 2)


def test_the_users_own_shared_connection_is_the_one_that_is_used(site, tmp_path):
    site.serve()
    site.configure("ControlMaster auto", f"ControlPath {site.runtime}/own-%h", "ControlPersist 600")

    assert Ssh("login").execute("echo ran").output == b"ran\n"
    subprocess.run(["ssh", "-F", tmp_path / "ssh.cfg", "login", "true"], check=True, stdin=subprocess.DEVNULL)

    assert site.logins == 1 and [path.name for path in site.runtime.rglob("*") if path.is_socket()] == ["own-127.0.0.1"]


def test_a_new_key_as_for_a_rebuilt_machine_means_a_new_login(site, tmp_path):
    site.serve()
    Ssh("login").execute("true")
    os.utime(tmp_path / "user", (1, 1))

    assert (Ssh("login").execute("true").code, site.logins) == (0, 2)


def test_a_master_goes_by_itself_and_none_is_made_where_that_is_turned_off(site, monkeypatch):
    site.serve()
    monkeypatch.setenv("GPUYARD_SSH_PERSIST", "0")
    assert Ssh("login").execute("true").code == 0 and not list(site.runtime.iterdir())

    monkeypatch.setenv("GPUYARD_SSH_PERSIST", "1")
    assert Ssh("login").execute("true").code == 0
    wait_for(lambda: not any(path.is_socket() for path in site.runtime.rglob("*")))

    monkeypatch.setenv("GPUYARD_SSH_PERSIST", "10m")
    with pytest.raises(GpuyardError, match="GPUYARD_SSH_PERSIST is '10m'"):
        Ssh("login").execute("true")


def test_no_socket_is_kept_where_others_could_reach_it(site):
    (site.runtime / "gpuyard-ssh").mkdir()
    (site.runtime / "gpuyard-ssh").chmod(0o755)

    with pytest.raises(GpuyardError, match="not a folder that only you can open"):
        Ssh("login").execute("true")


def test_what_the_server_says_during_a_login_is_shown_at_a_terminal(site, tmp_path, monkeypatch, capsys):
    (tmp_path / "banner").write_text("Open the app on your phone.\n")
    (tmp_path / "askpass").write_text(f"#!/bin/sh\nuntil [ -e {tmp_path}/read ]; do sleep 0.1; done; echo phrase\n")
    site.serve(f"Banner={tmp_path}/banner")
    monkeypatch.setattr(os, "isatty", lambda _: True)
    shown = []
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(Ssh("login").execute, "true")
        try:
            wait_for(lambda: shown.append(capsys.readouterr().err) or "your phone" in "".join(shown))
        finally:
            (tmp_path / "read").touch()

    assert waiting.result().code == 0 and "debug" not in "".join(shown)


def test_a_master_that_hangs_is_replaced(site, monkeypatch):
    site.serve()
    Ssh("login").execute("true")
    (master,) = site.masters()

    os.kill(master, signal.SIGSTOP)
    monkeypatch.setattr(ssh_master, "_GREETING_S", 2)
    try:
        assert (Ssh("login").execute("echo ran").output, site.logins) == (b"ran\n", 2)
    finally:
        os.kill(master, signal.SIGKILL)
