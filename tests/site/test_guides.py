"""Every `sh` block of the two guides, in order, as a reader would type it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from gpuyard.lab.access import SSH_CONFIG
from gpuyard.lab.node_files import HARDWARE_ROOT
from tests.cluster.slurm import eventually
from tests.site.logins import DECLARED, ROOT, log_in, make_key
from tests.site.test_alerts import receiver  # noqa: F401
from tests.site.test_rolling_reboot import roll  # noqa: F401
from tests.support.prometheus import program

pytestmark = pytest.mark.slow


class Guide:
    """Hands out a page's blocks one by one, so that none can be passed over."""

    def __init__(self, page):
        self.text = (ROOT / "docs" / page).read_text()
        assert set(re.findall(r"^ *```(\w+)", self.text, re.MULTILINE)) <= {"sh", "yaml"}
        self.left = self.blocks("sh")

    def blocks(self, language):
        return re.findall(rf"^ *```{language}\n(.*?)^ *```", self.text, re.DOTALL | re.MULTILINE)

    def take(self, words, swaps=None):
        """The next block, which has to hold `words`. `swaps` are all that differs from the page."""
        block = self.left.pop(0)
        assert words in block, f'no test runs this block, where "{words}" was expected:\n{block}'
        for old, new in (swaps or {}).items():
            assert old in block, block
            block = block.replace(old, new)
        return block


def output(argv, typed="", **options):
    done = subprocess.run(
        argv, input=typed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, **options
    )
    print(f"$ {argv[-1]}\n{done.stdout}")  # pytest shows it when the test fails
    assert done.returncode == 0, done.stdout[-3000:]
    return done.stdout


def admins_shell(lab, home):
    """In a new clone. Exported variables last from block to block, and the machines' names lead to the lab."""
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "tests", "molecule", "yard")
    clone = shutil.copytree(ROOT, home / "gpuyard", ignore=unwanted)
    (home / "bin").mkdir()
    (home / "bin/promtool").symlink_to(program("promtool"))
    (home / "bin/python3").symlink_to(Path(sys.executable).resolve())
    ssh = shlex.join(["ssh", "-F", str(lab.inventory / SSH_CONFIG)])
    env = {key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "GPUYARD_", "PYTHON"))}
    # The home stays the real one, where pip has its settings.
    env |= {"PATH": f"{home}/bin:{os.defpath}", "GPUYARD_SSH": ssh, "GPUYARD_HOME": f"{home}/records"}
    env["GPUYARD_SSH_PERSIST"] = "0"
    env |= {"GPUYARD_CONFIG": f"{home}/none.toml", "ANSIBLE_COLLECTIONS_PATH": f"{home}/none", "ANSIBLE_NOCOLOR": "1"}
    (home / "exported").touch()

    def sh(block):
        before = f'. {home}/exported; ssh() {{ command {ssh} -l root "$@"; }}'
        script = f"{before}\n{block.replace('~/', f'{home}/')}\nexport -p > {home}/exported"
        return output(["bash", "-e", "-o", "pipefail", "-c", script], cwd=clone, env=env)

    return sh, clone / "yard"


def describe_the_lab(guide, lab, yard):
    """What the reader does in an editor: the machines' names, and the users. Gives the URL that stands for Slack's."""
    shutil.copy(lab.inventory / "hosts.yml", yard)
    variables = yaml.safe_load((ROOT / "molecule/site/group_vars/all/2-lab.yml").read_text())
    slack = variables.pop("vault_slack_webhook")
    (users,) = map(yaml.safe_load, guide.blocks("yaml"))
    variables["gpuyard_users"] = users["gpuyard_users"] + DECLARED["gpuyard_users"][1:]
    (yard / "group_vars/all/the-lab.yml").write_text(yaml.safe_dump(variables))
    return slack


def test_an_admins_first_day(lab, playbook, receiver, roll, tmp_path):  # noqa: F811
    guide = Guide("admin/getting-started.md")
    sh, yard = admins_shell(lab, tmp_path)
    key = tmp_path / "ada"
    make_key(key)
    (tmp_path / ".yard-password").write_text("a password")

    sh(guide.take("pip install"))
    assert sh("command -v gpuyard ansible-playbook").count(f"{yard.parent}/.venv/bin/") == 2
    slack = describe_the_lab(guide, lab, yard)
    sh(guide.take("ansible-vault", {"SLACK_URL": slack}))
    assert slack not in (yard / "group_vars/all/vault.yml").read_text()

    plan, build = guide.take("--check", {"cluster.site": "cluster.site --limit login"}).splitlines()
    assert "Plan for Slurm" in sh(plan)
    assert log_in(lab, "login", "ada", key).returncode == 255
    try:
        sh(build)
        assert log_in(lab, "login", "ada", key, "whoami").stdout == "ada\n"
    finally:
        restored = playbook("--limit", "login")
    assert restored.code == 0
    assert "Nodes: 3 passed, 0 failed" in sh(guide.take("verify"))

    simulated = {"gpu_facts": f"gpu_facts -a root={HARDWARE_ROOT}"}
    no_runtime = {"nvcr.io/nvidia/pytorch:23.10-py3": "/home/ada/pytorch.sqsh --dry-run"}
    detect, fabric = guide.take("nccl", simulated | no_runtime | {"ada@": "alice@"}).splitlines()
    found = sh(detect)
    assert all(words in found for words in ("h100", "mlx5_1:1", " problems: []", "port_problems: []"))
    assert "NCCL_NET" in sh(fabric)

    watched = sh(guide.take("gpuyard-alerts", {"ada@": "alice@"}))
    assert len([body for body in receiver.bodies("slack") if "test" in json.dumps(body).lower()]) == 1
    assert all(words in watched for words in ("prometheus/scrape.yml", "SUCCESS", "compute-0"))

    backup = f"cluster.backup -e gpuyard_backup_file={tmp_path}/backup.tar"
    assert "Nodes: 1 passed" in sh(guide.take("reboot", {"cluster.backup": backup}))
    assert roll.booted == ["compute-03"]
    with tarfile.open(tmp_path / "backup.tar") as archive:
        assert {"controller.tar.gz", "database.sql.gz"} <= set(archive.getnames())
    assert not guide.left


def test_a_researchers_first_job(ssh_as, slurm):
    guide = Guide("user/getting-started.md")
    assert guide.take("ssh") == "ssh ada@login\n"  # as each call below does, with the lab's address and key
    ssh, *login = ssh_as.command("ada", "login")
    folder = output([ssh, *login, "mktemp -d -p ~"]).strip()

    def sh(block, typed="", options=()):
        before = f"set -e; export GPUYARD_HOME={folder}/records; cd {folder}; [ ! -d first ] || cd first"
        return output([ssh, *options, *login, f"{before}\n{block}"], typed)

    def newest():
        return json.loads(sh("gpuyard status --format json"))["id"]

    try:
        first = sh(guide.take("--follow"))
        assert all(words in first for words in ("compute-0", "H100", "succeeded"))
        sh(guide.take("fetch", {"ID": newest()}))
        assert "H100" in sh("cat results/gpus.txt")

        shell = sh(guide.take("--interactive"), 'echo "on $(hostname) with $CUDA_VISIBLE_DEVICES"; exit\n', ["-tt"])
        assert re.search(r"on compute-0\d with \d", shell)

        sh(guide.take("--checkpoint"))
        eventually(lambda: "starting at step 0" in sh("gpuyard logs"))
        job = sh("squeue --me --noheader --qos=preemptible --format=%i").strip()
        # test_fair_use.py has a real preemption. This sends its signal, and skips Slurm's wait between attempts.
        sh(f"scancel --signal=USR1 {job}")
        eventually(lambda: sh(f"squeue --noheader --jobs={job} --format=%T:%r") == "PENDING:BeginTime\n")
        slurm.start_again(job)
        eventually(lambda: re.search("starting at step [1-9]", sh("gpuyard logs")), 120)
        sh(guide.take("cancel", {"ID": newest()}))
        eventually(lambda: "cancelled" in sh("gpuyard list"))

        ranking = sh(guide.take("experiment run"))
        assert re.search(r"^ *1 .*\b0\.3\b", ranking, re.MULTILINE) and "warning" not in ranking.lower()

        assert "Nothing" in sh(guide.take("clean"))
        assert not guide.left
    finally:
        sh(f'scancel --me; while [ -n "$(squeue --me --noheader)" ]; do sleep 0.3; done; rm -rf {folder}')
