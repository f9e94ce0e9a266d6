"""A served model has a key, which only the server and its user get. The servers are stand-ins."""

import os
import stat
import sys

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import gpuyard
from gpuyard.cli import main
from gpuyard.core.run import Job, Run
from gpuyard.core.secrets import serving_key
from tests.support.launching import wait_until, write_program

KEY = "planted:#'\"$key"
# It finds its key where the real one does, and stays until it is told to go.
SERVER = f"""#!{sys.executable}
import os, pathlib, sys, time
home, words = pathlib.Path(os.environ["SEEN"]), sys.argv
config = words[words.index("--config") + 1] if "--config" in words else None
assert not config or config.endswith(".yaml")
(home / "words").write_text(" ".join(words))
(home / "new").write_text(open(config).read() if config else "api-key: |-\\n  " + os.environ["VLLM_API_KEY"])
(home / "new").rename(home / "settings")
while not (home / "go").exists():
    time.sleep(0.05)
"""


@pytest.fixture
def seen(tmp_path, monkeypatch):
    for name in ("vllm", "sglang"):
        write_program(tmp_path / "bin" / name, SERVER)
        monkeypatch.delenv(f"{name.upper()}_API_KEY", raising=False)
    for name, value in {"GPUYARD_HOME": "home", "SEEN": "seen", "TMPDIR": "tmp"}.items():
        (tmp_path / value).mkdir()
        monkeypatch.setenv(name, str(tmp_path / value))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    yield tmp_path / "seen"
    (tmp_path / "seen/go").touch()


def settings(seen):
    wait_until((seen / "settings").exists)
    return yaml.safe_load((seen / "settings").read_text())


def holders(key, *folders):
    """The names of the files that hold the key. Links to open files are not followed."""
    files = (path for folder in folders for path in folder.rglob("*") if not path.is_symlink() and path.is_file())
    found = []
    for path in files:
        try:
            found += [path.name] if key.encode() in path.read_bytes() else []
        except FileNotFoundError:
            continue
    return sorted(found)


@pytest.mark.parametrize("launcher", ["vllm", "sglang"])
def test_a_key_is_made_shown_to_the_user_and_gone_with_the_run(seen, tmp_path, launcher):
    run = gpuyard.submit(["model"], launcher=launcher, backend="local")
    key, file = settings(seen)["api-key"], tmp_path / "home/keys" / run.id

    assert len(key) == 48 and run.api_key == key and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert str(file) in CliRunner().invoke(main, ["status", run.id]).stdout
    assert key not in (seen / "words").read_text()
    assert holders(key, tmp_path / "home", tmp_path / "tmp") == [run.id, "secrets.sh"]
    (seen / "go").touch()
    assert run.wait().state == "succeeded"
    assert run.api_key is None and not holders(key, tmp_path / "home", tmp_path / "tmp")


@pytest.mark.parametrize(
    "words",
    [
        ["--launcher=vllm", "--", "model", "--api-key", KEY],
        ["--launcher=vllm", f"--env=VLLM_API_KEY={KEY}", "--", "model"],
        ["--launcher=sglang", "--", "model", f"--api_key={KEY}"],
        ["--", "vllm", "serve", "model", f"--api-key={KEY}"],
    ],
)
def test_the_users_own_key_reaches_the_server_and_nothing_else(seen, tmp_path, words):
    dry = CliRunner().invoke(main, ["submit", "--backend=local", "--dry-run", *words])
    done = CliRunner().invoke(main, ["submit", "--backend=local", *words])

    assert (dry.exit_code, done.exit_code) == (0, 0)
    assert settings(seen) == {"api-key": KEY}
    assert "planted" not in dry.output + done.output + (seen / "words").read_text()
    assert holders("planted", tmp_path / "home", tmp_path / "tmp") == ["secrets.sh"]


def test_sglang_keeps_the_jobs_own_config_and_its_admin_key_is_a_secret_too(seen, tmp_path):
    (tmp_path / "my.yaml").write_text("---\ndtype: half")
    command = ["model", "--config", tmp_path / "my.yaml", "--admin-api-key", KEY]

    run = gpuyard.submit(command, launcher="sglang", backend="local")

    assert settings(seen) == {"dtype": "half", "api-key": run.api_key, "admin-api-key": KEY}
    assert (seen / "words").read_text().count("--config") == 1


@pytest.mark.parametrize(
    "words", ["m --api-key ", "m --api-key --port 1", "m --api-key planted two", "--api-key=planted m"]
)
def test_a_key_that_is_empty_one_of_several_or_the_jobs_name_is_refused_and_not_shown(words):
    with pytest.raises(GpuyardError, match="--api-key") as error:
        serving_key.as_secrets(Run("run", (Job("job", tuple(words.split(" ")), launcher="vllm"),)))

    assert "planted" not in str(error.value)


@given(
    st.lists(st.sampled_from(["--api-server-count", "--port=1", "-tp", "--a", "--", "--admin-x"])),
    st.from_regex(r"[!-~]+", fullmatch=True),
    st.sampled_from(["vllm", "sglang"]),
)
def test_only_the_key_leaves_the_command(others, key, launcher):
    run = Run("run", (Job("job", ("model", *others, f"--api-key={key}", *others), launcher=launcher),))

    secured, keys = serving_key.as_secrets(run)

    assert secured.jobs[0].command == ("model", *others, *others)
    assert keys == dict.fromkeys(secured.jobs[0].secrets, key) and serving_key.as_secrets(secured) == (secured, {})
