"""Every backend's declaration is complete and true. tests/support/backend_contract.py has the half that runs jobs."""

from dataclasses import fields, is_dataclass, replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends import base
from gpuyard.backends.on_host import OnHost
from gpuyard.backends.registry import BACKENDS, load
from gpuyard.client.client import Client
from gpuyard.core.capabilities import OPTIONS, TRAITS, asked_for, describe
from gpuyard.core.run import (
    INTERACTIVE,
    JOB_OUTPUT,
    Array,
    Artifact,
    Blob,
    Checkpoint,
    Claim,
    Code,
    Job,
    Mount,
    Run,
    Target,
    Toleration,
)
from gpuyard.target.transports import Local

pytestmark = pytest.mark.parametrize("backend", BACKENDS)

GPU = {"resources.gpus_per_node": 1}
# A value for each option, by the field that takes it.
VALUES = {
    "resources.nodes": 2,
    "resources.tasks_per_node": 2,
    "resources.gpu_type": "a100",
    "resources.gpu_resource": "example.com/gpu",
    "resources.memory_mib": 30000,
    "resources.memory_limit_mib": 30000,
    "resources.exclusive": True,
    "resources.other_requests": {"ephemeral-storage": "1Gi"},
    "resources.other_limits": {"ephemeral-storage": "1Gi"},
    "placement.partition": "gpu",
    "placement.account": "physics",
    "placement.qos": "high",
    "placement.features": ("fast",),
    "placement.nodes": ("gpu01",),
    "placement.exclude": ("gpu02",),
    "placement.selector": {"pool": "gpu"},
    "placement.tolerations": (Toleration("gpu", "Exists"),),
    "placement.gpus": (1,),
    "placement.cpus": (1,),
    "runtime": "enroot",
    "stage_image": True,
    "mounts": (Mount("/data", "/in"),),
    "launcher": "ranks",
    "array": Array(2),
    "checkpoint": Checkpoint(),
    "code": Code("/project"),
    "modules": ("cuda",),
    "venv": "/opt/venv",
    "conda": "science",
    "prepend": {"PATH": "/opt/bin"},
    "files": {"note": "text"},
    "after": ("first",),
    "shares": "first",
    "blobs": (Blob("https://storage.blob.core.windows.net", "data", "/data"),),
    "pod.service_account": "trainer",
    "pod.pull_policy": "Never",
    "pod.pull_secrets": ("login",),
    "pod.host_ipc": True,
    "pod.retries": 2,
    "pod.claims": (Claim("data", "/in"),),
    "pod.output_storage_class": "fast",
    "pod.output_claim": "results",
    "pod.gather_s": 30,
    "pod.pull_login": "LOGIN",
    "pod.output_in_log": True,
    "pod.patch": {"spec": {"priorityClassName": "high"}},
    "pod.output_mib": 5,
    "vm.spot": True,
    "vm.machine_type": "n2-standard-8",
    "vm.tpu": "v6e-4",
    "vm.disk_gb": 200,
    "vm.image_family": "debian-cloud/debian-12",
    "vm.install": "install.sh",
    "vm.service_account": "vm@example.org",
    "vm.subnet": "private",
    "vm.private_address": True,
    "vm.disk_type": "pd-ssd",
}
CHANGES = {
    **{name: {name: value} for name, value in VALUES.items()},
    "after_any": {"after": (), "after_any": ("first",)},
    "gpu_complex": {"resources.gpu_resource": "ngpus"},
    "output": {"command": ("echo", JOB_OUTPUT)},
    "artifacts": {"outputs": (Artifact("model", "/out"),)},
    "options.sbatch": {"options": {"sbatch": ("--hold",)}},
    "options.srun": {"options": {"srun": ("--label",)}},
    "options.qsub": {"options": {"qsub": ("-notify",)}},
    "options.docker": {"options": {"docker": ("--ipc=host",)}},
}
# What a job needs for the option to mean anything.
BESIDE = {
    **dict.fromkeys(("resources.gpu_type", "resources.gpu_resource", "gpu_complex", "placement.gpus"), GPU),
    "after_any": {"after": ("first",)},
    "blobs": {"secrets": ("AZURE_STORAGE_KEY",)},
    "pod.gather_s": {"resources.nodes": 2},
    "pod.pull_login": {"secrets": ("LOGIN",)},
    "vm.install": {"code": Code("/project")},
}
EVERYWHERE = {
    "command": ("false",),
    "resources.gpus_per_node": 1,
    "resources.cpus_per_task": 6,
    "resources.millicpus": 6000,
    "resources.time_limit_s": 90,
    "environment": {"MODE": "fast"},
    "secrets": ("TOKEN",),
    "workdir": "/data",
}
# These name the job, qualify another field, or are judged by other means than OPTIONS.
NO_OPTIONS = ("name", "image", "inputs", "parallel.", "incidental", "makes_own_folder", "as_image_user")
QUALIFIERS = ("resources.memory_is_request", "resources.millicpus_limit")


def changed(job, changes):
    for path, value in changes.items():
        part, _, name = path.partition(".")
        job = replace(job, **{part: replace(getattr(job, part), **{name: value}) if name else value})
    return job


@pytest.fixture
def request_for(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setattr("gpuyard.client.client.new_id", lambda: "20260101-000000-00000000")
    first = Job("first", ("true",), "registry.example/image:1" if BACKENDS[backend].containers else None)

    def render(changes, target=None, **of_run):
        jobs = (first, changed(replace(first, name="second"), changes))
        run = Run("r", jobs[1:] if of_run.get("labels") else jobs, **of_run)
        return Client(tmp_path).prepare(run, target or Target(backend), ask=False)[1]

    return render


def submitted(request):
    return request.files, request.script, request.secrets


def test_every_field_of_a_job_is_accounted_for(backend):
    job, declared = Job("a", ()), BACKENDS[backend]
    parts = {each.name: getattr(job, each.name) for each in fields(job)}
    paths = [f"{name}.{each.name}" for name, part in parts.items() if is_dataclass(part) for each in fields(part)]
    paths += [name for name, part in parts.items() if not is_dataclass(part)]
    tried = {*EVERYWHERE, *QUALIFIERS, *(path for changes in CHANGES.values() for path in changes)}

    assert [path for path in paths if path not in tried and not path.startswith(NO_OPTIONS)] == []
    assert CHANGES.keys() == OPTIONS.keys() and asked_for(job, OPTIONS) == []
    assert declared.honours | declared.ignores.keys() <= OPTIONS.keys() and declared.honours.isdisjoint(
        declared.ignores
    )
    assert all(name == "drain" or declared.refuses(name) for name in declared.advice)


def test_each_option_is_honoured_ignored_or_refused_as_declared(backend, request_for):
    declared, seen = BACKENDS[backend], {}
    for name, changes in CHANGES.items():
        beside = {
            path: value for path, value in BESIDE.get(name, {}).items() if path not in OPTIONS or declared.has(path)
        }
        try:
            request = request_for(beside | changes)
        except GpuyardError as error:
            seen[name] = (
                "refused" if f"second: {declared.title} cannot honour {describe(name)}. " in str(error) else error
            )
            continue
        shows = submitted(request) != submitted(request_for(beside))
        warns = any(field == name and " ignores " in words for _, field, words in request.warnings)
        seen[name] = {(True, False): "honoured", (False, True): "ignored"}.get((shows, warns), (shows, warns))

    expected = {name: "honoured" if declared.has(name) else "refused" for name in OPTIONS}
    assert seen == expected | dict.fromkeys(declared.ignores, "ignored")


def test_what_every_backend_honours_shows_in_the_request(request_for):
    plain = submitted(request_for({}))

    assert [path for path, value in EVERYWHERE.items() if submitted(request_for({path: value})) == plain] == []


def test_a_suggested_backend_takes_the_run(backend, request_for):
    for name in filter(BACKENDS[backend].refuses, OPTIONS):
        changes = BESIDE.get(name, {}) | CHANGES[name]
        with pytest.raises(GpuyardError) as refused:
            request_for(changes, needs=("mounts",))
        suggested = str(refused.value).splitlines()[-1].partition("use the backend ")[2].rstrip(".")

        for other in suggested.replace(" or ", ", ").split(", ") if suggested else ():
            assert BACKENDS[other].has("mounts") and request_for(changes, Target(other)).files


def test_a_hint_warns_where_a_flag_is_refused(backend, request_for):
    name = next(filter(BACKENDS[backend].refuses, ("placement.cpus", "placement.selector")))

    request = request_for(CHANGES[name], hints=(name,))

    assert name in [field for _, field, _ in request.warnings] and submitted(request) == submitted(request_for({}))


def test_the_traits_agree_with_what_the_class_implements(backend, request_for):
    declared, loaded = BACKENDS[backend], load(Local(), Target(backend))
    needed = [name for name in vars(base.Backend) if not name.startswith("_")]

    assert [name for name in needed if not callable(getattr(loaded, name, None))] == []
    assert all(isinstance(declared.has(name), bool) for name in TRAITS)
    assert declared.interactive == isinstance(loaded, base.Interactive)
    assert declared.lists_nodes == isinstance(loaded, base.ListsNodes)
    assert declared.work_folder == isinstance(loaded, OnHost)
    if declared.interactive:
        assert submitted(request_for({}, labels={INTERACTIVE: "true"})) != submitted(request_for({}, labels={"a": ""}))
    else:
        with pytest.raises(GpuyardError, match="cannot honour interactive jobs"):
            request_for({}, labels={INTERACTIVE: "true"})


def test_a_field_of_the_target_that_it_does_not_take_is_refused_by_its_flag(backend, request_for):
    for name in {each.name for each in fields(Target)} - {"backend", "folder", *BACKENDS[backend].target_fields}:
        with pytest.raises(GpuyardError, match=f"takes no --{name.replace('_', '-')}"):
            request_for({}, replace(Target(backend), **{name: "1"}))
