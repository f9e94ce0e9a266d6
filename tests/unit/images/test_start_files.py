import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.rootfs import start_files
from hypothesis import given, settings
from hypothesis import strategies as st

WORDS = st.text("a '\"\\$`*\n;#é", max_size=6)


def start(config, *arguments, rc_local="/dev/null"):
    script = start_files(config, "test", pytest.fail)["rc"].replace("/etc/rc.local", str(rc_local))
    return subprocess.check_output(["sh", "-c", script, "rc", *arguments], input="echo shell", text=True)


@settings(max_examples=40)
@given(st.lists(WORDS, max_size=2), st.lists(WORDS, max_size=2), st.lists(WORDS, max_size=2), WORDS)
def test_the_entrypoint_gets_the_arguments_or_else_the_command_unchanged(entrypoint, command, arguments, label):
    config = {"Entrypoint": ["printf", "<%s>", "first", *entrypoint], "Cmd": command, "Labels": {label: label}}

    assert start(config, *arguments) == "".join(f"<{word}>" for word in ["first", *entrypoint, *(arguments or command)])


@settings(max_examples=25)
@given(name=st.text("a '\"\\$`*;#é", min_size=1, max_size=6))
def test_one_line_enters_the_working_directory(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("work") / name
    config = {"WorkingDir": str(folder), "Cmd": ["pwd"]}

    assert start(config) == f"{folder}\n"
    (line,) = [line for line in start_files(config, "test", pytest.fail)["rc"].splitlines() if line.startswith("cd ")]
    assert subprocess.check_output(["sh", "-c", f"{line}; /bin/pwd"], text=True) == f"{folder}\n"


@pytest.mark.parametrize("config", [{}, {"Entrypoint": [""], "Cmd": None, "Env": None, "Labels": None}])
def test_an_image_with_no_command_starts_a_shell(config):
    assert start(config) == "shell\n"


def test_rc_local_can_skip_the_entrypoint_as_pyxis_does(tmp_path):
    (tmp_path / "rc.local").write_text('exec "$@"')

    assert start({"Entrypoint": ["false"]}, "echo", "direct", rc_local=tmp_path / "rc.local") == "direct\n"


def test_what_a_line_cannot_hold_does_not_become_another_line():
    warnings = []

    files = start_files({"Env": ["A=1\nB=2", "C=3"], "Volumes": {"/a b": {}}}, "test", warnings.append)

    assert files["environment"] == "C=3\n"
    assert files["fstab"].split()[1] == r"/a\040b"
    assert ["'A'" in warning for warning in warnings] == [True]
