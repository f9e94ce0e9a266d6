import json
import shlex

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import (
    misspelt,
    specification,
    validated,
)
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.actions.burn_in import PREFIX, read_request
from gpuyard.cli import main
from gpuyard.cli.burn_in import burn_in
from gpuyard.formats.nccl.variables import check_yaml


def dry_run(*words):
    # With no PATH, there is no ssh and no Slurm to ask.
    return CliRunner().invoke(main, ["burn-in", "--dry-run", *words], env={"PATH": ""})


def from_variables(**named):
    named = {name if name == "gpuyard_expect" else PREFIX + name: value for name, value in named.items()}
    check_yaml(named, PREFIX)
    return read_request(validated(named, "burn_in"), {})


def test_a_dry_run_needs_no_cluster_and_shows_both_steps():
    asked = "--host login --nodelist gpu[1-4] --duration 2h --reservation new --expect-gpus 4 --image /torch.sqsh"

    done = dry_run(*asked.split(), "--format", "json")

    submitted = [line for line in json.loads(done.stdout)["dry_run"].splitlines() if line.startswith("_submit ")]
    assert [line.split()[1] for line in submitted] == ["gpu1", "gpu2", "gpu3", "gpu4", "pair-1", "pair-2"]
    assert all("--reservation=new" in line for line in submitted)
    assert "--gres=gpu:4 --time=0-02:30:00 --nodelist=gpu1 --exclusive" in submitted[0]


@settings(max_examples=15)
@given(st.text(st.sampled_from("a '\"$`;\\*é"), min_size=1))
def test_an_images_name_reaches_the_job_unchanged(name):
    done = dry_run("--host", "login", "--nodelist", "a1", "--load-test-image", name)

    [command] = [line for line in done.stdout.splitlines() if line.startswith("exec python3")]
    assert shlex.split(command)[-1] == f"--image={name}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--duration 0", "not a time above zero"),
        ("--duration 31d", "Give from 1 s to 30 days"),
        ("--expect-gpus -1", "not in the range"),
        ("--reservation a,b", "is not the name of one"),
        ("--fabric efa", "--fabric is for the NCCL pair search, which runs only with --image"),
        ("--runtime enroot", "Name one with --image"),
        ("--image /a.sqsh --min-busbw nan", "Give a bandwidth above 0"),
        ("--image /a.sqsh --tolerance 100", "between 0 and 100"),
        ("--backend local --reservation new", "Leave out --reservation"),
        ("--backend local --nodelist a1", "Leave out a choice of nodes"),
        ("--report /no/such/folder/r.html", "There is no folder /no/such/folder"),
        ("--resume 1 --expect-gpus 8", "--expect-gpus has no effect with --resume"),
        ("--report /", "cannot be written"),
    ],
)
def test_wrong_usage_is_refused_by_name(words, message):
    done = dry_run(*words.split())

    assert (done.exit_code, done.stdout) == (2, "") and message in " ".join(done.stderr.split())


def test_the_role_has_a_variable_for_each_option():
    options = {param.opts[0][2:].replace("-", "_") for param in burn_in.params} - {"debug", "help_all"}
    of_the_command = {"backend", "host", "jump_host", "ssh_port", "ssh_key", "format", "purpose", "dry_run", "resume"}
    named = {PREFIX + name for name in options - of_the_command - {"expect_gpus", "expect_ports", "load_test_image"}}

    assert set(specification("burn_in")) == named | {f"{PREFIX}user", "gpuyard_expect", "gpuyard_load_test_image"}
    assert not list(misspelt(dict.fromkeys([*named, f"{PREFIX}result"])))


def test_variables_become_the_request():
    request = from_variables(duration="1h30m", nodelist="a[1-2]", gpuyard_expect={"gpus": "8"})

    assert (request.duration_s, request.placement.nodes) == (5400, ("a1", "a2"))
    assert request.options_of("a1").expect["gpus"] == 8 and from_variables().duration_s == 600


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"duration": 43200}, "gpuyard_burn_in_duration: YAML read this as 43200"),
        ({"duration": "soon"}, 'gpuyard_burn_in_duration: "soon" is not a time'),
        ({"gpuyard_expect": {"gpu": 8}}, "gpuyard_expect.gpu: no such key"),
        ({"gpuyard_expect": {"gpus": -8}}, "gpuyard_expect.gpus: found -8"),
        ({"min_busbw": 3}, "runs only with gpuyard_burn_in_image"),
    ],
)
def test_a_wrong_variable_is_refused_by_name(named, message):
    with pytest.raises(GpuyardError, match=message):
        from_variables(**named)
