"""What the verdict fails without being told to, and the run that a platform's floor asks for."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

from gpuyard.burn_in import fabric
from gpuyard.burn_in.request import Request as BurnInRequest
from gpuyard.burn_in.results import BurnIn
from gpuyard.cli import main
from gpuyard.core.run import Placement
from gpuyard.core.status import State
from gpuyard.formats.nccl.floors import PLATFORMS
from gpuyard.formats.nccl.log import store
from gpuyard.formats.nccl.report import as_html, as_json
from gpuyard.formats.nccl.request import Request
from gpuyard.formats.nccl.run import runner
from gpuyard.formats.nccl.verdict import Expectation
from tests.unit.nccl.logs import GIB, OWN_TEST, log, notes, problems, row, verdict
from tests.unit.nccl.scripted import cluster_of, node

SOCKETS = "a1:1:1 [0] NCCL INFO Using network Socket\n"
EIGHT = [node(f"a{number}", gpus=8) for number in range(1, 6)]


def ports(*hosts, state="4: ACTIVE"):
    line = "# gpuyard port: {}|2|mlx5_0|1|0000:18:00.0|15B3:1021|MT_1|InfiniBand|{}|5: LinkUp|400 Gb/sec (4X NDR)|\n"
    return "".join(line.format(host, state) for host in hosts)


def on_sockets(job):
    hosts = job.placement.nodes or ("a1", "a2")
    return State.SUCCEEDED, ports(*hosts) + SOCKETS + log(1.2, hosts)


def playing(speed):
    """Each job prints the table that its own options ask for, at `speed(job, hosts)`."""

    def play(job):
        hosts = job.placement.nodes or ("a1", "a2")[: job.resources.nodes]
        last = int(job.command[job.command.index("-e") + 1].removesuffix("G")) * GIB
        sizes = [size for size in (GIB << power for power in range(6)) if size <= last]
        return State.SUCCEEDED, log(speed(job, hosts), hosts, job.resources.gpus_per_node, sizes)

    return play


@pytest.mark.parametrize(
    ("before", "passed"),
    [
        (ports("a1", "a2"), False),
        (ports("a1") + ports("a2", state="1: DOWN"), False),
        (ports("a1", "a2", state="2: INIT"), False),
        (ports("a1", "a2", state="1: DOWN"), True),
        ("", True),
    ],
)
def test_sockets_fail_between_nodes_that_have_linked_rdma_ports(tmp_path, before, passed):
    (tmp_path / "job.log").write_text(before + SOCKETS + log(1.2))

    done = CliRunner().invoke(main, ["nccl", "report", str(tmp_path / "job.log")])

    assert done.exit_code == (not passed)
    assert ("NCCL used TCP sockets, although" in done.output) != passed


def test_sockets_pass_on_one_node_on_cpus_and_where_they_are_meant():
    linked = ports("a1", "a2") + SOCKETS

    assert verdict(linked + log(hosts=["a1"])).passed
    assert verdict(linked + OWN_TEST + log(model="CPU")).passed
    assert verdict(linked + log(), fabric="sockets").passed
    assert "meant to be roce" in problems(SOCKETS + log(), fabric="roce")
    assert "does not say which network" in notes(ports("a1", "a2") + log())


def test_sockets_fail_a_run_a_search_and_a_burn_in(tmp_path):
    cluster = cluster_of(tmp_path, on_sockets)
    found = runner.find_bad_node(cluster, Request(find_bad_node=True), Expectation())
    loaded = [fabric.NodeResult(each.name) for each in cluster.nodes()]
    burn_in = BurnIn("run", "", 1, loaded)
    (tmp_path / "image.sqsh").touch()

    fabric.search(cluster, BurnInRequest(image=str(tmp_path / "image.sqsh")), cluster.nodes(), burn_in)

    assert "used TCP sockets, although" in runner.run_test(cluster, Request(), Expectation()).all_problems[0]
    assert runner.run_test(cluster, Request(fabric="sockets"), Expectation()).passed
    assert not found.passed and "a[1-4] used TCP sockets" in found.as_json()["problems"][0]
    assert burn_in.outcome == "failed" and "TCP sockets" in burn_in.problems[0]


@pytest.mark.parametrize("env", [{"NCCL_DEBUG": "WARN"}, {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL"}])
def test_no_debug_setting_hides_which_network_was_used(tmp_path, env):
    cluster = cluster_of(tmp_path, on_sockets)
    runner.run_test(cluster, Request(env=env), Expectation())
    job = cluster.client.runs[0].jobs[0]

    assert job.environment["NCCL_DEBUG"] == "INFO" and "INIT" in job.environment["NCCL_DEBUG_SUBSYS"].split(",")
    assert job.command[2] == ("few" if env["NCCL_DEBUG"] == "WARN" else "all")


@pytest.mark.parametrize(
    ("asked", "algorithm", "mnnvl"),
    [
        ({}, "Ring", None),
        ({"fabric": "infiniband"}, "Ring", "0"),
        ({"fabric": "efa", "env": {"NCCL_ALGO": "Tree"}}, "Tree", "0"),
    ],
)
def test_pairs_load_the_network(tmp_path, asked, algorithm, mnnvl):
    cluster = cluster_of(tmp_path, playing(lambda *_: 100))
    runner.find_bad_node(cluster, Request(find_bad_node=True, **asked), Expectation())

    for job in cluster.client.runs[0].jobs:
        assert (job.environment.get("NCCL_ALGO"), job.environment.get("NCCL_MNNVL_ENABLE")) == (algorithm, mnnvl)


def p5(*speeds):
    sizes = [size for size, _ in speeds]
    return log(each=8, sizes=sizes, rows=[row(size, busbw, 16) for size, busbw in speeds])


def test_a_floor_is_held_against_its_own_row():
    good = verdict(p5((GIB, 255), (8 * GIB, 240)), platform="p5")

    assert "200 GB/s at 1 GiB is below the floor of 250" in problems(p5((GIB, 200), (8 * GIB, 262)), platform="p5")
    assert good.passed and [as_json(good)["runs"][0][key] for key in ("large_busbw", "large_size")] == [255, GIB]
    assert "no row of 1 GiB" in problems(p5((8 * GIB, 262)), platform="p5")
    assert "30 GB/s at 8 GiB is under half" in problems(p5((GIB, 255), (8 * GIB, 30)), platform="p5")


def test_the_floors_row_counts_in_a_log_too_long_to_list(monkeypatch):
    monkeypatch.setattr(store, "ROW_LIMIT", 2)
    monkeypatch.setattr(store, "RUN_LIMIT", 1)
    good, bad = p5((GIB, 255), (8 * GIB, 260)), p5((GIB, 200), (8 * GIB, 300))

    assert "200 GB/s at 1 GiB" in problems(good * 2 + bad + good, platform="p5")


@pytest.mark.parametrize("name", [name for name, platform in PLATFORMS.items() if platform.floor])
@pytest.mark.parametrize("margin", [0, -1])
def test_a_platform_alone_gives_the_run_that_its_floor_is_for(tmp_path, name, margin):
    cluster = cluster_of(tmp_path, playing(lambda *_: PLATFORMS[name].floor.busbw + margin), EIGHT)

    result = runner.run_test(cluster, Request(), Expectation(platform=name))

    assert [problem[:8] for problem in result.all_problems] == ["Too slow"] * -margin
    assert cluster.client.runs[0].jobs[0].environment.get("NCCL_NVLS_ENABLE") == ("0" if "no-sharp" in name else None)


def test_h200_b200_and_h100_without_sharp_have_floors():
    assert [PLATFORMS[name].floor.busbw for name in ("h200", "b200", "h100-no-sharp")] == [431, 754, 333]
    assert "--platform h100-no-sharp" in problems(log(365, ["a1"], 8, [16 * GIB]), platform="h100")


@pytest.mark.parametrize(
    ("platform", "asked", "said"),
    [
        ("h100", {"nodes": 2}, "--nodes"),
        ("h100", {"placement": Placement(nodes=("a1", "a2"))}, "--nodelist"),
        ("h100", {"fabric": "infiniband"}, "--fabric"),
        ("h100", {"max_bytes": "8G"}, "--max-bytes"),
        ("p5", {"min_bytes": "3M"}, "--min-bytes"),
        ("p5", {"collective": "alltoall"}, "alltoall"),
        ("p5", {"gpus_per_node": 4, "find_bad_node": True}, "--gpus-per-node"),
    ],
)
def test_a_run_that_a_floor_cannot_judge_is_refused_before_it_queues(tmp_path, platform, asked, said):
    cluster, request = cluster_of(tmp_path, None, EIGHT), Request(**asked)

    with pytest.raises(GpuyardError, match=f"(?s)floor of {platform} is for .*{said}"):
        (runner.find_bad_node if request.find_bad_node else runner.run_test)(
            cluster, request, Expectation(platform=platform)
        )


def test_the_dry_run_has_the_platforms_shape():
    text = CliRunner().invoke(main, ["nccl", "run", "--platform", "mi300x", "--dry-run"]).output
    search = CliRunner().invoke(main, ["nccl", "run", "--platform", "h100", "--find-bad-node", "--dry-run"]).output

    assert "--nodes=1" in text and "-e 16G" in text and "HSA_NO_SCRATCH_RECLAIM=1" in text
    assert search.index("-e 16G") < search.index("NCCL_ALGO=Ring")
    assert (search.count("--nodes=1"), search.count("--nodes=2")) == (4, 2)


def search(tmp_path, platform, speed):
    cluster = cluster_of(tmp_path, playing(speed), EIGHT)
    return runner.find_bad_node(cluster, Request(find_bad_node=True), Expectation(platform=platform))


@pytest.mark.parametrize(
    ("alone", "paired", "outcome", "bad"),
    [
        ({}, {}, "passed", []),
        ({"a2": 300}, {}, "found", ["a2"]),
        ({}, {"a3": 200}, "found", ["a3"]),
        ({each.name: 365 for each in EIGHT}, {}, "inconclusive", []),
    ],
)
def test_a_search_holds_each_node_to_a_floor_for_one_node_and_then_tests_pairs(tmp_path, alone, paired, outcome, bad):
    def speed(job, hosts):
        return alone.get(hosts[0], 470) if len(hosts) == 1 else min(paired.get(host, 360) for host in hosts)

    found = search(tmp_path, "h100", speed)

    assert (found.as_json()["outcome"], list(found.drain_reasons)) == (outcome, bad)
    assert found.headline in found.as_table() and "a2" in as_html(found.as_verdict())


def test_a_node_that_misses_its_floor_once_is_neither_named_nor_passed(tmp_path):
    first = iter([300])

    found = search(tmp_path, "h100", lambda job, hosts: next(first, 470) if hosts == ("a2",) else 470)

    assert found.finding.outcome == "inconclusive" and "a2" in found.finding.doubts[0]


def test_a_slow_link_that_a_floor_for_pairs_misses_is_found_with_the_ring(tmp_path):
    def speed(job, hosts):
        return 260 if "NCCL_ALGO" not in job.environment else 120 if "a3" in hosts else 200

    assert list(search(tmp_path, "p5", speed).finding.bad) == ["a3"]
