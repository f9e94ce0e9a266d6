"""Log in as a declared user over SSH, with a key that is made for the test session."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DECLARED = yaml.safe_load((ROOT / "inventories/everything/group_vars/all/site.yml").read_text())
_OWN_KEY = "gpuyard-test-login"


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", _OWN_KEY, "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()


def ssh_command(lab, node, user, key):
    """Offers that key alone: the lab's own would let every user in."""
    words = lab.ssh_command(node, user)
    return [f"IdentityFile={key}" if word.startswith("IdentityFile=") else word for word in words]


def log_in(lab, node, user, key, command="true"):
    argv = [*ssh_command(lab, node, user, key), command]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180)


def run_module(lab, node, name, arguments):
    """One of the collection's modules, as root."""
    ansible = [Path(sys.executable).with_name("ansible"), "-i", lab.inventory / "hosts.yml", node]
    command = [*ansible, "-m", f"gpuyard.cluster.{name}", "-a", json.dumps(arguments)]
    return subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)


def guard_ssh(playbook, node, folder):
    """The one step of site.yml that guards a node."""
    play = {"hosts": node, "gather_facts": False, "become": True, "tasks": [{"gpuyard.cluster._ssh_guard_trial": {}}]}
    (folder / "guard.yml").write_text(json.dumps([play]))
    site = {"ssh_guard": {"node": node, "groups": ["sudo", "wheel"]}}
    return playbook(name=folder / "guard.yml", variables={"_gpuyard_host": {"features": site}})


@pytest.fixture(scope="session")
def ssh_as(lab, tmp_path_factory):
    """ssh_as("ada", "login", "id") gives a CompletedProcess; ssh_as.command("ada", "login") is the ssh command.

    The key goes into the users' own authorized_keys, so it outlasts every run of site.yml.
    """
    key = tmp_path_factory.mktemp("login") / "key"
    public = make_key(key)
    users = [user["name"] for user in DECLARED["gpuyard_users"]]

    def edit(command):
        for user in users:
            outcome = lab.run("login", f"runuser -u {user} -- sh -c 'cd ~{user} && umask 077 && {command}'", "root")
            assert outcome.ok, outcome.complaint

    def run(user, node, command="true"):
        return log_in(lab, node, user, key, command)

    run.command = lambda user, node: ssh_command(lab, node, user, key)
    edit(f"mkdir -p .ssh && echo {public} >> .ssh/authorized_keys")
    yield run
    edit(f'sed -i "\\|{public}|d" .ssh/authorized_keys')
