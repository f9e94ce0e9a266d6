import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load, node_gres


def test_the_last_value_wins_unless_the_key_may_repeat():
    config = load({"slurm.conf": "KillWait=1\nkillwait=2\nSlurmctldHost=a\nSlurmctldHost=b\nNodeName=n"})

    assert config.settings == {"killwait": "2", "slurmctldhost": "a\nb"}


def test_defaults_add_up_and_reach_only_later_nodes():
    text = "NodeName=a\nNodeName=DEFAULT CPUs=2 Feature=x\nNodeName=default Weight=3\nNodeName=b Features=y"

    assert load({"slurm.conf": text}).nodes == {"a": {}, "b": {"cpus": "2", "weight": "3", "features": "y"}}


def test_each_node_gets_its_own_address_and_port():
    nodes = load({"slurm.conf": "NodeName=a[1-2] NodeAddr=10.0.0.[8-9] NodeHostname=h Port=7001-7002"}).nodes

    assert nodes["a2"] == {"nodeaddr": "10.0.0.9", "nodehostname": "h", "port": "7002"}


def test_partitions_resolve_sets_defaults_and_all():
    config = load(
        {
            "slurm.conf": """
PartitionName=all Nodes=ALL
NodeName=a[1-2] Feature=fast,big
NodeName=b[1-2]
NodeSet=quick Feature=fast
PartitionName=DEFAULT MaxTime=5 Nodes=b1
PartitionName=small
PartitionName=mixed Nodes=quick,b[2-3]
"""
        }
    )

    assert {name: set(partition.nodes) for name, partition in config.partitions.items()} == {
        "all": {"a1", "a2", "b1", "b2"},
        "small": {"b1"},
        "mixed": {"a1", "a2", "b2"},
    }
    assert config.partitions["small"].options == {"maxtime": "5", "nodes": "b1"}
    assert config.partitions["mixed"].unknown == ("b3",)


GRES = """
AutoDetect=NVML
NodeName=a[1-2] Name=gpu Type=t4 File=/dev/nvidia[0,2]
NodeName=a1 AutoDetect=off
NodeName=a1 Name=gpu Type=1g MultipleFiles=/dev/nvidia1,/dev/cap[3-4]
Name=bandwidth Count=2K
"""


def test_a_node_has_the_common_lines_and_then_its_own():
    lines = load({"gres.conf": GRES}).gres_of("a1")

    assert [(line.name, line.type, line.count, line.devices) for line in lines] == [
        ("bandwidth", None, 2048, []),
        ("gpu", "t4", 2, [("/dev/nvidia0",), ("/dev/nvidia2",)]),
        ("gpu", "1g", 1, [("/dev/nvidia1", "/dev/cap3", "/dev/cap4")]),
    ]


def test_a_nodes_own_autodetect_beats_the_global_one():
    config = load({"gres.conf": GRES})

    assert (config.autodetect_of("a1"), config.autodetect_of("a2")) == (None, "nvml")


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("", {}),
        ("gpu", {("gpu", None): 1}),
        ("gpu:a100", {("gpu", "a100"): 1}),
        ("gpu:a100:4(S:0,1),shard:64", {("gpu", "a100"): 4, ("shard", None): 64}),
        ("gpu:1g.5gb:2,gpu:1g.5gb:3", {("gpu", "1g.5gb"): 5}),
        ("bw:lustre:no_consume:4M", {("bw", "lustre"): 4 * 1024**2}),
    ],
)
def test_a_nodes_gres_is_counted_by_name_and_type(text, counts):
    assert node_gres(text) == counts


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"slurm.conf": "NodeName=a[1-60000]\nNodeName=b[1-60000]"}, "100,000 nodes"),
        ({"slurm.conf": "NodeSet=s Nodes=a[1-60000]\n" * 5000}, "5,000,000 names"),
    ],
)
def test_too_much_is_a_fault_that_names_the_limit(files, words):
    assert [words in fault.message for fault in load(files).faults] == [True]
