"""The registry's password is planted, and searched for wherever it could show."""

import base64
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import Credentials, import_image

from tests.images.helpers import gpuyard, litter
from tests.support.registry import PASSWORD, USER

ENCODED = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def clean(text):
    return PASSWORD not in text and ENCODED not in text


@pytest.fixture
def logged_out(monkeypatch):
    monkeypatch.delenv("GPUYARD_REGISTRY_USER")
    monkeypatch.delenv("GPUYARD_REGISTRY_PASSWORD")


def test_no_tool_gets_the_password_in_its_arguments_or_environment(plain, output, before, tmp_path, place):
    for tool in ("skopeo", "umoci", "mksquashfs"):
        before(tool, f'{{ echo {tool} "$@"; env; stat -c "%a %n" "$TMPDIR" "$TMPDIR"/*; }} >> {tmp_path}/calls')

    done = gpuyard(plain, "-o", output, "--compression", "none")

    calls = (tmp_path / "calls").read_text()
    assert done.returncode == 0
    assert [line[:3] for line in calls.splitlines() if line[:3].isdigit() and line.endswith("auth.json")] == ["600"]
    assert clean(calls + done.stdout + done.stderr + output.read_text(errors="replace"))
    assert all(clean(path.read_text(errors="replace")) for path in place.rglob("*") if path.is_file())


def test_a_tool_that_repeats_the_password_is_not_quoted(plain, output, before):
    before("skopeo", f'echo {PASSWORD}; cat "$TMPDIR/auth.json"; exit 1')

    done = gpuyard(plain, "-o", output)

    assert "skopeo failed: ***" in done.stderr
    assert clean(done.stderr)


@pytest.mark.usefixtures("logged_out")
def test_no_login_and_a_wrong_one_say_what_to_do(plain, output):
    with pytest.raises(GpuyardError, match=r"wants a login.*GPUYARD_REGISTRY_PASSWORD"):
        import_image(plain, output)
    with pytest.raises(GpuyardError, match=f'refused the user "{USER}"') as caught:
        import_image(plain, output, credentials=Credentials(USER, PASSWORD + "x"))
    assert clean(str(caught.value))


@pytest.mark.usefixtures("logged_out")
@pytest.mark.parametrize("where", ["stdin", "enroot", "docker"])
def test_a_login_is_found(plain, registry, output, place, where):
    arguments = ["--user", USER, "--password-stdin"] if where == "stdin" else []
    if where == "enroot":
        (place / "home/.config/enroot").mkdir(parents=True)
        (place / "home/.config/enroot/.credentials").write_text(f"machine 127.0.0.1 login {USER} password {PASSWORD}\n")
    elif where == "docker":
        (place / "home/.docker").mkdir()
        shutil.copy(registry.auth_file, place / "home/.docker/config.json")

    done = gpuyard(plain, "-o", output, *arguments, input=PASSWORD + "\r\n")

    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("logged_out")
def test_the_module_is_idempotent_and_shows_no_password(plain, place, tmp_path, monkeypatch):
    secret = "{{ lookup('file', 'password') }}"
    options = {"uri": plain, "dest": f"{place}/out/new/", "username": USER, "password": secret, "mode": "0640"}

    def task(name, expected, changes=None, **keywords):
        module = {"gpuyard.cluster.enroot_image": options | (changes or {}), "register": name, **keywords}
        return [module, {"ansible.builtin.assert": {"that": f"{name} {expected}"}}]

    tasks = [
        *task("checked", "is changed and checked.path is not exists", check_mode=True),
        *task("first", "is changed and first.digest == checked.digest and first.method == 'skopeo'"),
        *task("second", "is not changed"),
        *task("wrong", "is failed and 'refused' in wrong.msg", {"username": "other"}, ignore_errors=True),
        *task(
            "inside",
            "is failed and 'seems to hold a password' in inside.msg",
            {"uri": plain.replace("//", f"//{USER}:{secret}@"), "password": None},
            ignore_errors=True,
        ),
    ]
    (tmp_path / "password").write_text(PASSWORD)
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    monkeypatch.setenv("ANSIBLE_INJECT_INVOCATION", "true")
    command = [Path(sys.executable).with_name("ansible-playbook"), "-vvv", "--diff", "play.yml"]

    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    assert "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER" in done.stdout
    assert clean(done.stdout + done.stderr)
    assert [path.stat().st_mode & 0o777 for path in (place / "out/new").iterdir()] == [0o640]
    assert litter(place) == ["new"]
