from pathlib import Path

import pytest
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.lab.description import Description, read_description
from gpuyard.lab.simulation import Card

ROOT = Path(__file__).parents[3]


@pytest.fixture
def dry_run(tmp_path):
    def run(text):
        (tmp_path / "lab.yml").write_text(text)
        return CliRunner().invoke(main, ["lab", "up", "--dry-run", str(tmp_path / "lab.yml")])

    return run


@pytest.fixture
def understood(tmp_path):
    def read(result):
        assert result.exit_code == 0, result.output
        (tmp_path / "printed.yml").write_text(result.stdout)
        return read_description(tmp_path / "printed.yml")

    return read


def test_the_harness_tests_the_default_cluster():
    harness = read_description(ROOT / "tests/test-infra/configs/test-gpu-gres.yaml")

    assert harness.nodes == Description().nodes


def test_the_manuals_example_is_read_without_a_warning(dry_run, understood):
    example = (ROOT / "docs/admin/lab.md").read_text().partition("```yaml\n")[2].partition("```")[0]

    result = dry_run(example)

    assert understood(result).name == "mixed"
    assert result.stderr == ""


@pytest.mark.parametrize("gpus", ["a100:2", "A100, a100", "[a100, 'a100:1']", "{model: A100, count: '2'}"])
def test_gpus_may_be_spelled_in_several_ways(dry_run, understood, gpus):
    (node,) = understood(dry_run(f"nodes:\n- name: n\n  gpus: {gpus}\n")).nodes

    assert node.machine().cards == (Card("a100"), Card("a100"))


def test_a_lab_file_may_be_json(dry_run, understood):
    assert understood(dry_run('{"vars": {"share": [0.50]}}')).vars == {"share": [0.5]}


def test_choices_take_any_case_and_memory_takes_a_unit(dry_run, understood):
    lab = understood(dry_run("system: Debian12\noffline: YES\nnodes: [{name: n, groups: SLURM_LOGIN, memory: 2 GiB}]"))

    assert (lab.system, lab.offline) == ("debian12", True)
    assert (lab.nodes[0].groups, lab.nodes[0].memory) == (("slurm_login",), 2048)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format: 2", "lab.yml has format 2, from a newer gpuyard"),
        ("name: ../x", '"../x" cannot be a name'),
        ("system: centos", "Choose from: debian12, debian13"),
        ("nodes: []", "found 0 nodes"),
        ("nodes: [{name: a}, {name: a}]", "more than one node is called a"),
        ("nodes: [{name: a, gpus: 2}]", "Write it like a100:2"),
        ("nodes: [{name: a, gpus: 'v100:2'}]", "lab.yml:1: nodes[0].gpus.model: found 'v100'"),
        ("nodes: [{name: a, gpus: 'a100:20'}]", "at most 8 cards"),
        ("nodes: [{name: a, gpus: {model: t4, mig: 1g.5gb}}]", "MIG profile of t4"),
        ("nodes: [{name: a, cores: true}]", "Write a whole number"),
        ("nodes: [{name: a, memory: 4}]", "from 512 MiB"),
        ("nodes: [{name: a, groups: 'slurm_login, boss'}]", "nodes[0].groups: found 'boss'"),
        ("nodes: [a]", "nodes[0]: found 'a'"),
        ("nodes: [null]", "nodes[0].name: is missing"),
        ("nodes: [{name: a, gpus: [null]}]", "nodes[0].gpus[0].model: is missing"),
        ("image: '-x y'", "the name of an image"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(dry_run, text, message):
    result = dry_run(text)

    assert result.exit_code == 1
    assert message in result.stderr


def test_a_lab_file_can_give_cards_and_machines_faults(dry_run, understood):
    text = "nodes:\n- {name: a, faults: Full_Disk, gpus: [{model: %s, state: Needs_Reset}, t4]}\n"

    machine = understood(dry_run(text % "h100")).nodes[0].machine()

    assert (machine.cards, machine.faults) == ((Card("h100", state="needs_reset"), Card("t4")), ("full_disk",))
    assert "Only NVIDIA cards" in dry_run(text % "mi210").output
