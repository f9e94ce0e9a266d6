"""The roles models and pipeline have a variable for each flag of their commands, except those listed here."""

import json
import subprocess
from dataclasses import fields
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import specification

from gpuyard.cli.model.run import run
from gpuyard.cli.pipeline.start import start
from gpuyard.core.run import Target
from gpuyard.formats.pipelines.run.options import Options

# Ansible has its own way for each of these.
EVERYWHERE = {"jump_host", "ssh_port", "ssh_key", "dry_run", "format", "debug", "help_all", "purpose", "clusters"}
ONLY_FLAGS = {
    "pipeline": {"insecure", "request_timeout", "mode", "quiet", "validate"},
    "models": {
        # The context has these.
        *("kubeconfig", "kube_context", "namespace", "force_mirror_local", "sys_env_details"),
        *("cleanup_perf", "disable_skip_gpu_arch", "explain", "ignore_deprecated", "keep_alive", "live_output"),
        *("manifest_output", "platform", "skip_model_run", "summary_output", "verbose"),
    },
}
RENAMED = {
    "secret": "secrets",
    "pull_secret": "pull_secrets",
    "additional_context": "context",
    "additional_context_file": "context_file",
    "manifest_file": "manifest",
}


def variables(role):
    return {name.removeprefix(f"gpuyard_{role}_") for name in specification(role)}


@pytest.mark.parametrize(("role", "command"), [("models", run), ("pipeline", start)])
def test_flags_and_variables_agree(role, command):
    flags = {flag[2:].replace("-", "_") for param in command.params for flag in param.opts if flag.startswith("--")}

    expected = {RENAMED.get(name, name) for name in flags - EVERYWHERE - ONLY_FLAGS[role]}

    assert variables(role) - {"user", "project"} == expected


def test_each_variable_of_a_pipeline_is_a_field_of_its_options():
    assert variables("pipeline") - {each.name for each in (*fields(Options), *fields(Target))} == {"file", "image"}


@pytest.mark.parametrize(
    ("backend", "code", "expected"),
    [("local", 0, "runs no containers"), ("slurm", 2, "gpuyard_models_backend is slurm")],
)
def test_the_role_models_takes_a_backend_that_suits_the_context(tmp_path, backend, code, expected):
    (tmp_path / "models.json").write_text(json.dumps([{"name": "m", "scripts": "run.sh", "n_gpus": 0}]))
    (tmp_path / "run.sh").write_text("true\n")
    given = {"gpuyard_models_project": str(tmp_path), "gpuyard_models_tags": ["m"], "gpuyard_models_backend": backend}
    playbook = ["ansible-playbook", "--check", "-i", "localhost,", "-c", "local", "playbooks/run_models.yml"]

    done = subprocess.run(
        [*playbook, "-e", json.dumps(given)], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )

    assert done.returncode == code, done.stdout
    assert expected in done.stdout + done.stderr and "docker run" not in done.stdout
