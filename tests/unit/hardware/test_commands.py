import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.lab.simulation import Card

EMPTY = {"format": 1, "files": {}, "devices": None, "answers": {}, "simulated": False}


def gpuyard(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_three_formats(bench):
    bench.simulate(Card("rtx4090"))

    table, gres, data = (
        gpuyard("detect", "--root", bench.root, "--format", name) for name in ("table", "gres", "JSON")
    )

    assert (table.exit_code, "rtx4090" in table.stdout, "SIMULATED" in table.stdout) == (0, True, True)
    assert gres.stdout.startswith("Name=gpu Type=rtx4090 File=/dev/nvidia0 ")
    assert json.loads(data.stdout)["gpus"][0]["devices"] == ["/dev/nvidia0"]


def test_a_problem_exits_with_1_and_leaves_the_json_clean(bench):
    bench.simulate(Card("a100", state="driverless"))

    result = gpuyard("detect", "--root", bench.root, "--format", "json")

    assert (result.exit_code, "has no driver" in result.stderr) == (1, True)
    assert json.loads(result.stdout)["problems"][0]["pci_address"] == "0000:18:00.0"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_snapshot_replays_without_the_machine(bench, tmp_path, encoding):
    bench.simulate(Card("h100", mig=("3g.40gb",)), Card("mi210"))
    live = gpuyard("detect", "--root", bench.root, "--format", "json").stdout
    saved = tmp_path / "node.json"
    gpuyard("snapshot", "--root", bench.root, "-o", saved)
    saved.write_text(saved.read_text(), encoding, newline="\r\n")
    bench.simulate()

    assert gpuyard("detect", "--replay", saved, "--format", "json").stdout == live


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "line 1"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('{"gpus": []}', '"format" must be a whole number'),
        ('{"format": 1, "format": 1}', "given twice"),
        ('{"format": 2}', "Upgrade gpuyard"),
        (json.dumps(EMPTY | {"files": {"a": 1}}), "files['a'] must be text"),
        (json.dumps(EMPTY | {"answers": {"-L": {}}}), "lacks 'code'"),
        (json.dumps(EMPTY | {"file": 1}), "unknown key 'file'"),
    ],
)
def test_a_bad_snapshot_is_refused_by_name(tmp_path, content, words):
    (tmp_path / "bad.json").write_text(content)

    result = gpuyard("detect", "--snapshot", tmp_path / "bad.json")

    assert (result.exit_code, "bad.json" in result.stderr, words in result.stderr) == (1, True, True)


def test_bad_paths_and_usage(tmp_path):
    absent = tmp_path / "absent"

    assert "is not a folder" in gpuyard("detect", "--root", absent).stderr
    assert "Cannot read" in gpuyard("detect", "--snapshot", absent).stderr
    assert "Cannot write" in gpuyard("snapshot", "--root", tmp_path, "-o", absent / "file").stderr
    assert gpuyard("detect", "--root", tmp_path, "--snapshot", absent).exit_code == 2


def test_the_module_gives_what_the_command_gives(bench):
    bench.simulate(Card("a100", mig=("3g.20gb",)), Card("mi210"))
    command = [Path(sys.executable).with_name("ansible"), "localhost", "--check", "-m", "gpuyard.cluster.gpu_facts"]

    output = subprocess.run(
        [*command, "-a", f"root={bench.root}"],
        env=os.environ | {"PATH": f"{bench.tools}:{os.defpath}", "ANSIBLE_CALLBACK_RESULT_FORMAT": "json"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    ).stdout

    facts = json.loads(output.partition("=>")[2])["ansible_facts"]["gpuyard_hardware"]
    assert facts == json.loads(gpuyard("detect", "--root", bench.root, "--format", "json").stdout)
