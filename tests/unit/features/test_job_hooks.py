import contextlib
import os
import subprocess
from pathlib import Path

import jinja2
import pytest
from ansible.plugins.filter.core import quote
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.around_jobs import STOP_THE_JOB
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import job_hooks, registry
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place, SlurmNeeds
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated

from tests.unit.cluster.machines import CPU
from tests.unit.cluster.site import running

TEMPLATE = Path(__file__).parents[3] / "roles/job_hooks/templates/hook.sh.j2"
NODE = Place("gpu1", ["compute"], {"slurm_controller": ["head"], "slurm_compute": ["gpu1"]})


def run_hook(key, folder, first="", **variables):
    hooks = job_hooks.for_host(validated({"slurm_job_hooks": True, **variables}), NODE)
    hooks["folders"] = dict.fromkeys(hooks["folders"], str(folder / "d"))
    hooks |= {name: str(folder / name) for name in ("pyxis_copy", "pyxis_line", "amd_rule")}
    templates = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    templates.filters["quote"] = quote
    text = templates.from_string(TEMPLATE.read_text()).render(
        item={"key": key}, _gpuyard_host={"features": {"job_hooks": hooks}}
    )
    needs = job_hooks.for_slurm(validated({"slurm_job_hooks": True, **variables}), NODE.groups)
    (folder / "slurm.conf").write_text("\n".join(needs.comments))
    env = {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GID": str(os.getgid()),
    }
    return subprocess.run(["/bin/bash", "-c", first + text], env=env, capture_output=True, text=True)


def script(path, status=0, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nbasename "$0"\nexit {status}\n')
    path.chmod(mode)


def test_with_no_variable_only_the_checks_around_jobs_are_on():
    off = validated({"slurm_health_check_interval": 0})

    assert list(registry.for_host(validated({}), NODE)) == ["job_hooks"]
    for parts in (["compute"], ["controller", "database", "login"]):
        assert registry.for_host(off, Place("gpu1", parts, NODE.groups)) == {}
    assert registry.with_needs({"A": "b"}, registry.for_slurm(off, NODE.groups), {}) == {"A": ["b"]}


@pytest.mark.parametrize("key", ["Prolog", "Epilog"])
@pytest.mark.parametrize("status", [0, 1, 124, 127, 137, STOP_THE_JOB])
def test_only_a_fatal_fault_stops_a_job_and_no_error_of_the_check_does(tmp_path, key, status):
    done = run_hook(key, tmp_path, f'SLURM_JOB_GPUS=0; timeout() {{ echo "$4"; return {status}; }}\n')

    assert done.stdout == f"{key.lower()}\n"
    assert bool(done.returncode) == ((key, status) == ("Prolog", STOP_THE_JOB))


def test_the_admins_keys_replace_defaults_and_keep_their_flags():
    needs = [SlurmNeeds(defaults={"A": ["1"], "B": ["1"]}, fixed={"C": ["1"]}, flags={"Flags": ["x", "Y"]})]
    merged = registry.with_needs({}, needs, {"a": ["2"], "c": ["2"], "flags": ["y,z"]})
    assert merged == {"a": ["2"], "B": ["1"], "C": ["1"], "Flags": ["y,z,x"]}


@pytest.mark.parametrize(("key", "ran"), [("Prolog", ["10", "20"]), ("Epilog", ["10", "20", "30", "b $x", "a"])])
def test_a_failure_stops_a_prolog_but_no_epilog(tmp_path, key, ran):
    for name, status in (("10", 0), ("20", 3), ("30", 0), ("05~", 0)):
        script(tmp_path / "d" / name, status)
    script(tmp_path / "d" / "README", mode=0o644)
    script(tmp_path / "it's own" / "a")
    script(tmp_path / "it's own" / "b $x")

    done = run_hook(key, tmp_path, slurm_conf_extra={key.lower(): f"{tmp_path}/it's own/*"})

    assert (done.returncode, done.stdout.splitlines()) == (3, ran) and "d/20 ended with status 3" in done.stderr


@pytest.mark.parametrize(("key", "status", "ran"), [("Prolog", 1, ["prolog"]), ("Epilog", 0, ["10", "epilog"])])
def test_no_job_starts_without_its_scratch_and_what_stays_of_it_drains_no_node(tmp_path, key, status, ran):
    script(tmp_path / "d" / "10")
    failing = 'function /usr/local/libexec/gpuyard-scratch { echo "$1"; return 1; }\n'

    done = run_hook(key, tmp_path, failing, slurm_job_scratch="/scratch")

    assert (done.returncode, done.stdout.split()) == (status, ran)


@pytest.mark.parametrize("status", [1, 124, STOP_THE_JOB])
def test_no_job_starts_without_pyxis_even_with_the_checks_off_or_broken(tmp_path, status):
    variables = {"slurm_health_check_interval": 0, "slurm_job_hooks": False, "gpuyard_container_runtimes": ["pyxis"]}
    check = f"timeout() {{ return {status}; }}\n"
    (tmp_path / "pyxis_copy").touch()
    assert run_hook("Prolog", tmp_path, check, **variables).returncode == status

    (tmp_path / "pyxis_line").touch()
    assert run_hook("Prolog", tmp_path, check, **variables).returncode == (status if status == STOP_THE_JOB else 0)


@pytest.mark.parametrize(("key", "gpus", "status"), [("Prolog", "0", 1), ("Prolog", "", 0), ("Epilog", "0", 0)])
def test_only_a_job_that_could_not_open_its_amd_gpu_is_stopped(tmp_path, key, gpus, status):
    (tmp_path / "amd_rule").touch()
    failing = f'SLURM_JOB_GPUS={gpus}; function /usr/local/libexec/gpuyard-node {{ echo "$1"; return 1; }}\n'

    done = run_hook(key, tmp_path, failing, slurm_health_check_interval=0)

    assert (done.returncode, done.stdout) == (status, "grant-access\n" if key == "Prolog" else "revoke-access\n")


@pytest.mark.parametrize("path", ["scratch", "/", "/a b", "/a/../b", "/a*"])
def test_an_odd_scratch_folder_is_refused(path):
    with pytest.raises(GpuyardError, match="slurm_job_scratch: found"):
        registry.for_slurm(validated({"slurm_job_scratch": path}), NODE.groups)


@pytest.mark.parametrize("configless", [False, True])
def test_no_node_is_sent_a_prolog_that_a_limit_keeps_from_it(configless):
    site = running(variables={"slurm_configless": configless, "slurm_health_check_interval": 0}, n1=CPU, n2=CPU)
    site.limit = ["head", "n1"]

    with pytest.raises(GpuyardError, match=r"n2: .*--limit") if configless else contextlib.nullcontext():
        site.run(slurm_job_hooks=True)

    site.limit = None
    site.run()
    site.limit = ["head", "n1"]
    assert "gpuyard-job-prolog" in site.run().in_force["slurm.conf"]
