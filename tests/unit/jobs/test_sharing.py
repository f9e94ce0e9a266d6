"""after_any, shares, continues and incidental jobs, as far as no job has to run."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.run import Code, Earlier, Job, Run, Target
from gpuyard.core.status import RunStatus, State, TaskStatus
from gpuyard.target.transports import CommandResult


def job(name, **fields):
    return Job(name, ("true",), **fields)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"after_any": ("later",)}, 'waits for "later"'),
        ({"shares": "later"}, "not an earlier job"),
        ({"shares": "b"}, 'has those of "a"'),
        ({"shares": "a", "code": Code("/other")}, "names other code"),
    ],
)
def test_a_graph_that_cannot_be_meant_is_refused(tmp_path, fields, words):
    run = Run("r", (job("a", code=Code("/code")), job("b", shares="a"), job("c", **fields)))

    with pytest.raises(GpuyardError, match=words):
        Client(tmp_path).prepare(run, Target(), ask=False)


@pytest.mark.parametrize("backend", ["k8s", "argo"])
def test_kubernetes_refuses_each_part_by_name(tmp_path, backend):
    jobs = (job("a", image="x"), job("b", image="x", shares="a", after_any=("a",)))
    target = Target(backend, kubeconfig=None, namespace="n")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(GpuyardError, match=r"(?s)continues.*any end.*share"):
        patch.setenv("KUBECONFIG", str(tmp_path / "none"))
        Client(tmp_path).prepare(Run("r", jobs, continues=Earlier("/work", "a")), target, ask=False)


@pytest.mark.parametrize(("parameters", "limit"), [("(null)", 5000), ("bf_continue,max_array_tasks=300", 300)])
def test_slurms_array_limit_is_the_lower_of_two(tmp_path, parameters, limit):
    class Site:
        def execute(self, script):
            return CommandResult(
                0, f"MaxArraySize            = 5000\nSchedulerParameters     = {parameters}\n".encode()
            )

    client = Client(tmp_path, Site())

    assert client.array_limit(Target()) == limit
    assert client.array_limit(Target(), ask=False) == 1001
    assert client.array_limit(Target("local")) is None


@pytest.mark.parametrize("state", [State.PENDING, State.FAILED])
def test_an_incidental_job_has_no_say_in_the_runs_state(state):
    tasks = (TaskStatus("work", None, State.SUCCEEDED), TaskStatus("notify", None, state))

    assert str(RunStatus(tasks, incidental=frozenset({"notify"}))) == "succeeded"
