import os
import pty
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard import config as settings
from gpuyard.client import targets
from gpuyard.config import write
from gpuyard.core.run import Target
from tests.support.messages import logged

CLUSTER = """
[slurm.credentials]
user_name = 'ada'
[slurm.info]
main_server_name = 'login'
jump_server_name = 'gate'
ssh_port = '2222'
http_proxy = 'http://proxy:3128/'
https_proxy = 'http://ada:planted-password@proxy:3128/'
[slurm.default_job_args]
gpu_tpye = 'a100'
partition = '<partition1>'
"""


def loaded(config, text, encoding="utf-8"):
    config.write_bytes(text.encode(encoding))
    warnings = logged()
    return settings.load(), warnings


def test_every_releases_template_means_that_everything_runs_locally(config, corpus):
    files = sorted((corpus / "workloads" / "experiments").glob("*.toml"))
    for file in files:
        found, warnings = loaded(config, file.read_text())
        assert targets.default_backend(found, None) == "local" and found.use_conda and found.env_name == "mle-toolbox"
        assert (found.slurm.proxies, found.sge.partitions, found.backup.url, found.secrets) == ({}, (), None, ())
        assert found.slurm.job_defaults["gpu_type"] == "tesla" and "partition" not in found.slurm.job_defaults
        assert all("nothing is backed up" in warning for warning in warnings), file.name
    assert len(files) == 3


def test_our_template_sets_nothing(config):
    found, warnings = loaded(config, write.render({}))
    assert replace(found, path=None, protocol_file=None) == settings.Settings() and not warnings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_another_editors_file_gives_the_same(config, encoding):
    assert loaded(config, CLUSTER.replace("\n", " \r\n").replace(" = ", "\xa0=\xa0"), encoding) == loaded(
        config, CLUSTER
    )


def test_all_faults_come_at_once_with_their_lines(config):
    with pytest.raises(GpuyardError) as raised:
        loaded(config, "[general]\nrandom_seed = 'x'\n\n[sge.info]\nssh_port = 0\n")
    first, second = sorted(str(raised.value).splitlines())
    assert first.startswith(f"{config}:2: general.random_seed") and second.startswith(f"{config}:5: sge.info.ssh_port")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[slack]\nslack_token = xoxb-planted\n", ":2: is not TOML"),
        ("a = 1\na = 2\n", ":2: is not TOML. A key is given twice"),
        ("a = " + "[" * 5000, "nested more than 100"),
        ("general = 3", ":1: general: found 3"),
    ],
    ids=["bare", "twice", "deep", "no table"],
)
def test_a_broken_file_is_refused_without_showing_a_token(config, text, words):
    with pytest.raises(GpuyardError, match=words) as raised:
        loaded(config, text)
    assert "planted" not in str(raised.value)


def test_an_unknown_key_is_named(config):
    _, (warning,) = loaded(config, "[general]\n\nrandom_sed = 1\n")
    assert warning.startswith(f"Warning: {config}:3:") and '"random_seed"' in warning


def test_the_file_reaches_its_own_cluster_and_no_other(config, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    found, _ = loaded(config, CLUSTER)
    there = Target(host="ada@login", jump_host="ada@gate:2222", ssh_port=2222)

    assert targets.default_backend(found, None) == "slurm"
    assert targets.filled_in(Target(), found) == targets.filled_in(Target(host="login"), found) == there
    for other in (Target(host="elsewhere"), Target("docker")):
        assert targets.filled_in(other, found) == other and not targets.proxies(other, found)
    (tmp_path / "sbatch").touch(0o755)
    assert targets.filled_in(Target(), found) == Target() and targets.proxies(Target(), found)


def test_two_clusters_need_a_choice(config, monkeypatch):
    monkeypatch.setenv("PATH", "")
    found, _ = loaded(config, CLUSTER + "[sge.info]\nmain_server_name = 'grid'\n")
    with pytest.raises(GpuyardError, match="two clusters"):
        targets.default_backend(found, None)
    assert targets.default_backend(found, "me@grid") == "sge"


def test_jobs_get_the_proxies_and_a_password_stays_secret(config, gpuyard, tmp_path):
    config.write_text(CLUSTER)
    shown = gpuyard("submit", "--host", "login", "--dry-run", "--snapshot", tmp_path, "--", "true").output
    assert "http://proxy:3128/" in shown and "gets: https_proxy" in shown and "planted-password" not in shown
    assert "mle_config.toml" in shown and "holds the value of the secret" in shown


def test_submit_outlasts_a_broken_file(config, gpuyard):
    config.write_text("what?")
    done = gpuyard("submit", "--dry-run", "--", "true")
    assert done.exit_code == 0 and done.stderr.count("going on without") == 1


def test_an_option_for_ssh_needs_a_host(gpuyard):
    assert "--jump-host would have no effect" in gpuyard("submit", "--dry-run", "--jump-host", "g", "true").stderr


def test_init_writes_a_private_file_and_never_loses_an_earlier_one(config, gpuyard, monkeypatch):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-planted")
    flags = ("--backend", "sge", "--host", "grid", "--partition", "all.q", "--backup", "safe", "--slack", "#runs")
    assert "planted" not in gpuyard("init", *flags, "--dry-run").output and not config.exists()
    assert "Experiments run on sge at grid" in gpuyard("init", *flags).output
    found, before = settings.load(), config.read_text()
    assert config.stat().st_mode & 0o777 == 0o600
    assert (found.sge.partitions, found.sge.job_defaults, found.slack.channel) == (("all.q",), {}, "#runs")
    assert found.backup.url == str(config.parent / "safe") and found.backup.sync_records

    assert gpuyard("init", "--host", "x").exit_code == 1 and "left as it is" in gpuyard("init").output
    assert gpuyard("init", "--force").exit_code == 0 and settings.load().slack is None
    (kept,) = config.parent.glob("mle_config.toml.*")
    assert kept.read_text() == before and kept.stat().st_mode & 0o777 == 0o600


def test_init_asks_on_a_terminal(config):
    ours, theirs = pty.openpty()
    os.write(ours, b"slurm\nlogin\nada\ngate\n2222\n\ngpu\n\ntorch\n\n\n")
    argv = [sys.executable, "-c", "from gpuyard.cli import main; main()", "init"]
    with subprocess.Popen(
        argv, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as child:
        # Turning the echo off for the token throws away what was typed ahead.
        seen = b""
        while b"token" not in seen and (more := child.stdout.read1()):
            seen += more
        os.write(ours, b"\n")
        assert child.wait(60) == 0, seen
    os.close(ours)
    os.close(theirs)
    found = settings.load()
    assert (found.slurm.jump_server, found.slurm.ssh_port, found.slurm.partitions) == ("gate", 2222, ("gpu",))
    assert found.use_conda and found.env_name == "torch"


@given(st.text())
def test_any_answer_is_written_unchanged(text):
    written = tomllib.loads(write.render({"slack.slack_token": text, "sge.info.queues": [text]}))
    assert written["slack"]["slack_token"] == text and written["sge"]["info"]["queues"] == [text]


def test_a_token_given_as_a_plain_variable_draws_a_warning(gpuyard):
    done = gpuyard("submit", "--dry-run", "--env", "HF_TOKEN=planted", "--env", "MAX_TOKENS=5", "true")
    assert done.stderr.count("looks like a secret") == 1 and "HF_TOKEN" in done.stderr


@pytest.mark.parametrize("url", ["ftp://ada:hidden@host/x", "gs:bucket", "s3:/bucket"])
def test_a_mistyped_bucket_is_refused_and_never_taken_for_a_folder(config, gpuyard, url):
    assert loaded(config, f"[backup]\nurl = '{url}'")[0].backup.url == url

    done = gpuyard("init", "--force", "--backup", url)

    assert done.exit_code == 1 and "Give gs://BUCKET" in done.stderr and "hidden" not in done.output
