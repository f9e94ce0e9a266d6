"""From a scheduler's answer to GPUs used and free."""

import math

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import gres_text
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.backends.sge import site
from gpuyard.backends.slurm import survey
from gpuyard.core.cluster_state import Cluster, Node
from gpuyard.monitor import totals
from gpuyard.monitor.sweeps import thinned
from tests.support.monitored import MARK, job, node


def seen(nodes=(), jobs=(), details=""):
    return totals.describe(survey.parse("".join(f"{''.join(part)}@{MARK}@\n" for part in (nodes, jobs, details)), MARK))


@pytest.mark.parametrize(
    ("configured", "in_use", "expected"),
    [
        ("(null)", "gpu:0", []),
        ("gpu:4", "gpu:(null):3(IDX:0,2-3)", [("", 4, 3)]),
        ("gpu:a100:2(S:0),gpu:a100:2(S:1)", "gpu:a100:3(IDX:0-2)", [("a100", 4, 3)]),
        ("gpu:a100:1,gpu:3g.20gb:2", "gpu:a100:0(IDX:N/A),gpu:3g.20gb:1(IDX:1)", [("a100", 1, 0), ("3g.20gb", 2, 1)]),
        ("gpu:2080:4", "gpu:2080:1(IDX:0)", [("2080", 4, 1)]),
        ("gpu:t4:3,shard:t4:24", "gpu:t4:1(IDX:2),shard:t4:3(3/8,0/8,-/8)", [("t4", 3, 2)]),
        ("gpu:t4:4,shard:32", "gpu:t4:0(IDX:N/A),shard:(null):2(1/8,1/8,0/8,0/8)", [("t4", 4, 2)]),
        ("gpu:t4:4,mps:400", "gpu:t4:0(IDX:N/A),mps:150", [("t4", 4, 2)]),
        ("gpu:t4:no_consume:2,gpu_mem:16G", "gpu:t4:0,gpu_mem:2G", [("t4", 2, 0)]),
    ],
)
def test_a_nodes_gpus(configured, in_use, expected):
    assert gres_text.node_gpus(configured, in_use) == [Gpus(*each) for each in expected]


@pytest.mark.parametrize(
    ("fields", "free"),
    [
        *(({"state": state}, 6) for state in ("mixed", "idle+cloud+powered_down", "mixed+planned+completing")),
        *(({"state": state}, 0) for state in ("mixed+drain", "down", "idle+not_responding", "idle+reserved", "future")),
        ({"Available": "down"}, 0),
        ({"CPUsState": "64/0/0/64"}, 0),
    ],
)
def test_only_gpus_that_a_job_could_get_are_free(fields, free):
    gpus = seen([node("a1", 2, **fields)])["gpus"]

    assert gpus == {"total": 8, "used": 2, "free": free, "unavailable": 6 - free, "unknown": 0}


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"tres_per_node": "gres:gpu:a100:2", "NumNodes": "3-5"}, 6),
        ({"tres_per_node": "gres/gpu", "NumNodes": "2"}, 2),
        ({"tres_per_task": "cpu=4,gres/gpu:a100=2", "NumTasks": "4"}, 8),
        ({"tres_alloc": "cpu=2,gres/gpu=3,gres/gpu:a100=3,gres/gpumem=1G", "tres_per_job": "gres/gpu:3"}, 3),
        ({}, 0),
    ],
)
def test_what_a_waiting_array_asks_for(fields, gpus):
    (user,) = seen(jobs=[job(7, "PENDING", ArrayTaskID="1,4-8:2%2", **fields)])["users"]

    assert (user["gpus"], user["waiting"], user["gpus_wanted"]) == (0, 4, 4 * gpus)


def test_a_job_holds_what_it_was_given_unless_another_imitates_its_line():
    exclusive = job(7, NodeList="a[1-3]", NumNodes="3", tres_per_node="gres/gpu:1")
    line = (
        "JobId=7 JobName=x JOB_GRES=gpu:h100:18   Nodes=a[1-2] CPU_IDs=0-63 Mem=0 GRES=gpu:h100:8(IDX:0-7)"
        "   Nodes=a3 CPU_IDs=0-63 Mem=0 GRES=gpu(IDX:0,3) MinCPUsNode=1\n"
    )

    (honest,) = seen(jobs=[exclusive], details=line)["queue"]
    (imitated,) = seen(jobs=[exclusive], details=line + line.replace(":8(", ":99("))["queue"]

    assert (honest["gpus"], honest["holdings"][2]) == (18, {"node": "a3", "gpus": 2, "indices": [0, 3]})
    assert imitated["gpus"] == 3


@pytest.mark.parametrize("text", ["", f"@{MARK}@\n", "a1 idle\n" + f"@{MARK}@\n" * 3])
def test_a_broken_answer_is_no_empty_cluster(text):
    with pytest.raises(GpuyardError, match="Slurm's answer"):
        survey.parse(text, MARK)


@settings(max_examples=40)
@given(st.text(), st.text("gpu:shard,()=/IDX-0129"))
def test_no_text_shifts_a_field_or_breaks_the_sum(text, gres):
    found = seen([node("a1", Reason=text, Gres=f"gpu:2,{gres}", GresUsed=gres)], [job(1, Name=text), job(2)])

    assert [each["name"] for each in found["queue"]] == [text.strip(), "train"]
    assert min(found["gpus"].values()) >= 0
    assert sum(found["gpus"].values()) == 2 * found["gpus"]["total"]


def test_use_that_a_backend_does_not_tell_is_not_free():
    gpus = totals.describe(Cluster([Node("a", "up", True, [Gpus("", 4, None)])]))["gpus"]

    assert (gpus["free"], gpus["unknown"]) == (0, 4)


def test_grid_engine(monkeypatch):
    hosts = [site.Host("a", True, "", ("q",), 4, 1, 8, 1), site.Host("b", False, "q is disabled", ("q",), 4, 0, 8, 0)]
    jobs = [
        site.Entry("1", "x", "bob", "r", (1,), "q", "a", gpus=1),
        site.Entry("1", "x", "bob", "hqw", (2, 3), gpus=1),
    ]
    monkeypatch.setattr(site, "survey", lambda _: site.Survey(hosts, jobs))

    found = totals.describe(site.cluster(None))

    assert found["gpus"] == {"total": 8, "used": 1, "free": 3, "unavailable": 4, "unknown": 0}
    assert [(each["id"], each["reason"][:10]) for each in found["queue"]] == [("1.1", ""), ("1.2-3", "it is held")]
    assert found["users"][0]["gpus_wanted"] == 2


def test_a_closed_queue_or_partition_has_no_free_gpus_on_a_node_that_another_can_use(monkeypatch):
    queues = (
        f"<queue name='{name}'><queuevalue name='state_string'>{state}</queuevalue></queue>"
        for name, state in (("broken", "E"), ("gpu", ""))
    )
    xml = f"<qhost><host name='a'><resourcevalue name='gpu'>8</resourcevalue>{''.join(queues)}</host></qhost>"
    monkeypatch.setattr(site, "survey", lambda _: site.Survey(list(site.parse_hosts(xml, [], "gpu", "")), []))
    on_slurm = seen([node("a"), node("a", PartitionName="broken", Available="down")])

    for found in (totals.describe(site.cluster(None)), on_slurm):
        rows = [(each["name"], each["free"], each["unavailable"]) for each in found["partitions"]]
        assert (rows, found["gpus"]["free"]) == ([("broken", 0, 8), ("gpu", 8, 0)], 8)


def test_a_thinned_series_keeps_its_spike_its_gap_and_its_end():
    values = [1.0] * 5000
    values[1234], values[4321] = 99.0, math.nan

    points = thinned(values)

    assert len(points) < 250
    assert {(1235, 99.0), (4322, None), (5000, 1.0)} <= set(points)
