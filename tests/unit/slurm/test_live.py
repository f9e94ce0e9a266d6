import contextlib

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.reasons import HARDWARE, reason
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import squeue
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import (
    JOB_FIELDS,
    Job,
    NodeState,
    jobs_in,
    parse_nodes,
)
from hypothesis import given
from hypothesis import strategies as st


def parse_jobs(text):
    return jobs_in(squeue.parse(text, JOB_FIELDS))


def job_line(state="RUNNING", nodes="n1", request="N/A"):
    return f"7|{state}|gpu|{nodes}||N/A|{request}|N/A|N/A|\n"


def node_block(name="n1", state="IDLE", why=None, started="2026-01-01T10:00:00"):
    return (
        f"NodeName={name} Arch=x86_64 CoresPerSocket=8 \n   AvailableFeatures=(null)\n"
        "   Gres=gpu:a100:3(S:0,1),shard:12(S:0-1)\n   RealMemory=3891 AllocMem=0 FreeMem=N/A Sockets=2 Boards=1\n"
        f"   State={state} ThreadsPerCore=2 TmpDisk=0 Weight=1\n   Partitions=gpu,all \n"
        f"   BootTime=None SlurmdStartTime={started}\n" + (f"   Reason={why}\n" if why else "") + "\n"
    )


def test_a_job_is_read_with_its_partitions_and_nodes():
    assert parse_jobs("12|PENDING|a,b||n[1-2]|N/A|N/A|N/A|N/A|\n\n") == [
        Job("12", "PENDING", ["a", "b"], [], ["n1", "n2"])
    ]


@pytest.mark.parametrize(
    ("request_", "names"),
    [
        ("gres:gpu:a100:2", ["gpu:a100"]),
        ("gres/gpu:a100:2", ["gpu:a100"]),
        ("cpu=4,gres/gpu:a100=2", ["gpu:a100"]),
        ("gres:gpu", ["gpu"]),
        ("gres/gpu:2,gres/shard:1", ["gpu", "shard"]),
        ("gres/gpu:a100_3g.20gb", ["gpu:a100_3g.20gb"]),
        ("gres/gpu:4090:1", ["gpu:4090"]),
        ("cpu=4", []),
    ],
)
def test_each_spelling_of_a_request_is_read(request_, names):
    assert parse_jobs(job_line(request=request_))[0].gres == names


def test_only_states_that_are_known_to_be_over_are_left_out():
    states = ["COMPLETED", "CANCELLED", "TIMEOUT", "COMPLETING", "SUSPENDED", "A_LATER_STATE"]

    assert [job.state for job in parse_jobs("".join(map(job_line, states)))] == states[3:]


def test_output_that_is_no_job_is_never_an_empty_queue():
    with pytest.raises(GpuyardError, match="the queue is unknown"):
        parse_jobs("slurm_load_jobs error: Unable to contact slurm controller\n")


@given(st.sets(st.from_regex(r"[a-c]{1,2}[0-9]{0,3}", fullmatch=True)))
def test_a_jobs_nodes_read_back(nodes):
    assert set(parse_jobs(job_line(nodes=compress(nodes)))[0].nodes) == nodes


def test_a_node_is_read():
    assert parse_nodes(node_block(state="MIXED+DRAIN", why="fan [2] State=bad [root@2026-01-01T10:00:00]")) == {
        "n1": NodeState(
            ["MIXED", "DRAIN"],
            "fan [2] State=bad",
            "gpu:a100:3,shard:12",
            ["gpu", "all"],
            "2026-01-01T10:00:00",
            ["2", "8", "2"],
        )
    }


@pytest.mark.parametrize(
    ("fields", "registered"),
    [
        ({}, True),
        ({"started": "None"}, False),
        ({"state": "IDLE*"}, False),
        ({"state": "DOWN+NOT_RESPONDING"}, False),
        ({"state": "IDLE+DRAIN+INVALID_REG"}, False),
    ],
)
def test_a_node_is_registered_only_while_it_answers_and_is_valid(fields, registered):
    assert parse_nodes(node_block(**fields))["n1"].registered == registered


@pytest.mark.parametrize(
    ("why", "by_slurm", "by_admin"),
    [
        ("gres/gpu count reported lower than configured (3 < 4) [slurm@2026-01-01T10:00:00]", True, False),
        ("Not responding [slurm@2026-01-01T10:00:00]", True, False),
        ("Low RealMemory (reported:1 < 100.00% of configured:2) [slurm@2026-01-01T10:00:00]", True, False),
        ("gpuyard health: Xid 79 [root@2026-01-01T10:00:00]", False, False),
        ("Prolog error [slurm@2026-01-01T10:00:00]", False, True),
        ("Not responding to IPMI, board on order [root@2026-01-01T10:00:00]", False, True),
        ("gres/gpu 3 runs hot [root@2026-01-01T10:00:00]", False, True),
    ],
)
def test_whose_drain_it_is(why, by_slurm, by_admin):
    node = parse_nodes(node_block(state="IDLE+DRAIN", why=why))["n1"]

    assert (node.out_by_slurm, node.out_by_admin) == (by_slurm, by_admin)


@given(st.lists(st.text(), max_size=4))
def test_our_own_reason_reads_back_unchanged(phrases):
    why = reason(HARDWARE, phrases)
    nodes = parse_nodes(node_block(state="IDLE+DRAIN", why=f"{why} [root@2026-01-01T10:00:00]") + node_block("n2"))

    assert [node.reason for node in nodes.values()] == [why, ""]


@given(st.text(st.sampled_from("n1|[]-,\n :=/gres")))
def test_any_text_gives_jobs_or_a_clear_error(text):
    with contextlib.suppress(GpuyardError):
        assert len(parse_jobs(job_line(nodes=text, request=text))) <= 1 + 2 * text.count("\n")


def test_the_reason_that_24_11_keeps_after_a_resume_does_not_count():
    (node,) = parse_nodes("NodeName=n1\n   State=IDLE\n   Reason=new fans [root@2026-12-25T11:57:48]\n").values()

    assert (node.reason, node.out_by_admin) == ("", False)
