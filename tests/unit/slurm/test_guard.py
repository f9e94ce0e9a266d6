from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.guard import Demands, conflicts
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import Job

AS_IT_IS = Demands(partitions=["a", "b"], nodes=["n1", "n2", "n3"], gres=["gpu", "gpu:t4"])
JOBS = [
    Job("1", "RUNNING", ["a"], ["n1"], gres=["gpu"]),
    Job("2", "PENDING", ["a", "b"], required_nodes=["n2"], gres=["gpu:t4"]),
]


@pytest.mark.parametrize("change", [{}, {"nodes": ["n1", "n2"]}, {"idle": {"n2": "it changes its GPUs"}}])
def test_a_change_beside_the_jobs_is_allowed(change):
    assert conflicts(JOBS, replace(AS_IT_IS, **change)) == []


@pytest.mark.parametrize(
    ("change", "harm"),
    [
        ({"partitions": ["b"]}, 'Removing partition "a" would kill jobs 1, 2.'),
        ({"partitions": ["a"]}, 'Removing partition "b" would kill job 2.'),
        ({"nodes": ["n2"]}, "Removing node n1 would kill job 1."),
        ({"nodes": ["n1"]}, "Removing node n2 would kill job 2, which asked for it."),
        ({"gres": ["gpu"]}, "No node would offer gpu:t4, which job 2 asked for."),
        ({"idle": {"n1": "it changes its GPUs"}}, "n1 has to be idle (it changes its GPUs), but runs job 1."),
        ({"nothing_running": ["A new port"]}, "A new port would lose job 1."),
        ({"empty_queue": ["A new SelectType"]}, "A new SelectType would lose jobs 1, 2."),
    ],
)
def test_each_way_to_lose_a_job_is_named(change, harm):
    [sentence] = conflicts(JOBS, replace(AS_IT_IS, **change))

    assert sentence.startswith(harm)


@pytest.mark.parametrize("state", ["SUSPENDED", "COMPLETING", "CONFIGURING"])
def test_any_job_that_holds_a_node_keeps_it_busy(state):
    assert conflicts([Job("1", state, ["a"], ["n1"])], replace(AS_IT_IS, idle={"n1": "why"}))


def test_a_long_queue_makes_one_short_sentence():
    [sentence] = conflicts([Job(str(number), "PENDING", ["gone"]) for number in range(10_000)], AS_IT_IS)

    assert "jobs 0, 1, 2, 3, 4 and 9995 more" in sentence
