"""Staging on the lab's login node, over SSH, with another of its hosts as the NAS."""

import subprocess
import uuid

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.lab.engine import connect
from gpuyard.target.transports.ssh import Ssh
from tests.support.minio import wait_for
from tests.support.staging import Project, files, isolated, never_shown

PASSWORD = "planted NAS 'pass' $(x)"


@pytest.fixture
def on_the_lab(lab, gpuyard, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_SSH", gpuyard.ssh)
    folder = f"/home/alice/data-test-{uuid.uuid4().hex[:8]}"
    yield Project(tmp_path, Ssh("controller"), folder)
    lab.run("controller", f"rm -rf {folder}")


def test_a_job_reads_data_from_a_lab_host_and_cannot_write_to_it(lab, gpuyard, on_the_lab, image_uri, registry):
    project, nas, mark = on_the_lab, lab.nodes("slurm_compute")[-1], f"nas-{uuid.uuid4().hex[:8]}"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", mark, "-f", project.root / "key"], check=True)
    public = (project.root / "key.pub").read_text().strip()
    host_key = lab.run(nas, "ssh-keyscan -qt ed25519 127.0.0.1").stdout.split(None, 1)[1]
    project.credentials = {
        "NAS_NODES": [{"HOST": nas, "USERNAME": "alice", "ssh_key_file": "key", "host_key": host_key}]
    }
    entry = {"nas": {"path": f"/tmp/{mark}"}}
    lab.run(nas, f"mkdir -p /tmp/{mark}/sub .ssh && echo from-the-nas > /tmp/{mark}/sub/a", "alice")
    lab.run(nas, f"echo '{public}' >> .ssh/authorized_keys", "alice")
    try:
        (mount,) = project.stage(entry).mounts
    finally:
        lab.run(nas, f"rm -r /tmp/{mark}; sed -i /{mark}/d .ssh/authorized_keys", "alice")

    with pytest.raises(GpuyardError, match="Permission denied"):
        project.stage(entry)
    assert lab.run("controller", "ls -d /tmp/.gpuyard-login-*").stdout == ""
    options = ["--memory", "100M", "--image", image_uri, "--mount", f"{mount.source}:{mount.target}:ro", "--wait"]
    script = "cat /data_dlm_0/sub/a && ! touch /data_dlm_0/new"
    done = gpuyard("submit", "--host", "controller", *options, "--", "sh", "-c", script, env=registry.environment)
    assert done.returncode == 0 and "from-the-nas" in done.stdout


def test_a_login_node_without_git_gets_the_checkout_from_here(lab, on_the_lab):
    repository = on_the_lab.root / "repository"
    repository.mkdir()
    (repository / "file").write_text("text")
    commands = "git init -q && git add . && git -c user.name=test -c user.email=test@example.invalid commit -qm one"
    subprocess.run(commands, shell=True, cwd=repository, check=True)

    checkout = on_the_lab.check_out(str(repository))

    assert lab.run("controller", f"cat {checkout.path}/file", "alice").stdout == "text"
    assert on_the_lab.check_out(str(repository)) == checkout


def test_a_nas_takes_a_password(lab, tmp_path, monkeypatch, capfd):
    """The lab's hosts take no passwords, so this NAS is a container of its own, from their image."""
    engine = connect()
    script = (
        'useradd -m keeper && echo "keeper:$WORD" | chpasswd && echo data > ~keeper/a && mkdir -p /run/sshd && '
        "ssh-keygen -qt ed25519 -N '' -f /key && exec /usr/sbin/sshd -De -f /dev/null -h /key"
    )
    options = {"environment": {"WORD": PASSWORD}, "ports": {"22/tcp": ("127.0.0.1", None)}}
    nas = engine.containers.run(lab.record.image, entrypoint=["sh", "-c", script], detach=True, **options)
    try:
        wait_for(lambda: b"listening" in nas.logs())
        nas.reload()
        node = {"HOST": "127.0.0.1", "PORT": nas.ports["22/tcp"][0]["HostPort"], "USERNAME": "keeper"}
        node["host_key"] = nas.exec_run("cat /key.pub").output.decode()
        project = isolated(tmp_path, monkeypatch)
        project.credentials = {"NAS_NODES": [node | {"PASSWORD": "wrong"}]}
        with pytest.raises(GpuyardError, match="Permission denied"):
            project.copy({"nas": {"path": "a"}})
        project.credentials = {"NAS_NODES": [node | {"PASSWORD": PASSWORD}]}
        with never_shown(PASSWORD, project, capfd):
            assert files(project.copy({"nas": {"path": "a"}})) == {"a": b"data\n"}
    finally:
        nas.remove(force=True)
