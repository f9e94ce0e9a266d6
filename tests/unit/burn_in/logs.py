"""Made-up logs of burn-in jobs, and a burn-in on a scripted cluster whose nodes give them."""

from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.expect import Counts
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import Result
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import (
    Copied,
    End,
    Identity,
    Loaded,
    Reading,
    Start,
    line,
)

from gpuyard.burn_in import runner
from gpuyard.burn_in.request import Request
from gpuyard.core.status import State
from tests.unit.nccl import logs as nccl_logs
from tests.unit.nccl.scripted import cluster_of

MODEL = "NVIDIA H100 80GB HBM3"
FIRST, SECOND, THIRD = CARDS = ("0000:18:00.0", "0000:3b:00.0", "0000:5d:00.0")
SOUND = Result(generation="sm_90", memory_gbps=3000, tensor_tflops=640, pcie_gbps=50)
SECONDS = 600
AT_ONCE = 1e-9


def events(node, gpus=2, ports=2, results=lambda card, at: {}, copies=lambda source, target: {}, more=()):
    """`results` and `copies` give what differs from a sound node's."""
    cards = CARDS[:gpus]
    named = [Identity(card, card, MODEL, f"{node}-{card[5:7]}", f"GPU-{node}-{card}", None, 700) for card in cards]
    found = [Start(node, Counts(MODEL, gpus, ports), named, "580.178.04")]
    for at in range(60, SECONDS + 1, 60):
        found += [Loaded(card, replace(SOUND, **{"seconds": at, **results(card, at)})) for card in cards]
        found += [Reading(card, at, 60 + at / 60, 1400, 698, ["sw_power_cap"]) for card in cards]
    pairs = [(source, target) for source in cards for target in cards if source != target]
    found += [Copied(*pair, **{"gbps": 370, "peer": True, "links": 18, **copies(*pair)}) for pair in pairs]
    return [*found, *more]


def text(found):
    return "".join(f"{line(event)}\n" for event in [*found, End(len(found))])


def log(node, **changes):
    return text(events(node, **changes))


def burn(home, odd=None, nodes=None, bad_partner=None, **asked):
    """`odd` has the log, or the state and the log, of each node that is not sound."""

    def play(job):
        if len(pair := job.placement.nodes) == 2:
            return (State.FAILED, "") if bad_partner in pair else (State.SUCCEEDED, nccl_logs.log(hosts=pair))
        end = (odd or {}).get(job.name, log(job.name))
        return end if isinstance(end, tuple) else (State.SUCCEEDED, end)

    cluster = cluster_of(home, play, nodes)
    result = runner.burn_in(cluster, Request(**{"duration_s": SECONDS, "queue_time_s": AT_ONCE, **asked}))
    result.submitted = cluster.client.runs
    return result


def outcomes(result):
    return {node.name: node.outcome for node in result.nodes if node.outcome != "passed"}
