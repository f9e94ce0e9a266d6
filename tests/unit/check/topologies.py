"""Cases of topology.conf, on the nodes n1 to n4."""

from tests.unit.check.cases import PARTITION, SLOW, Case

NODES = "NodeName=n[2-4] NodeHostname=h[2-4] NodeAddr=127.0.0.1 RealMemory=500"
LEAVES = "SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n[3-4]"
TREE = f"{LEAVES}\nSwitchName=top Switches=s[1-2]"
BLOCKS = "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n[3-4]"
YAML = "- topology: own\n  cluster_default: true\n  flat: true\n"


def topology(name, plugin, text, error="", says="", extra="", others=None, **more):
    files = {} if text is None else {"topology.conf": text + "\n"}
    settings = {"TopologyPlugin": plugin and f"topology/{plugin}"}
    return Case(
        f"{plugin or 'flat'}: {name}",
        error,
        says=says,
        settings=settings,
        extra=f"{NODES}\n{extra}",
        others=files | (others or {}),
        **more,
    )


def tree(name, *arguments, **more):
    return topology(name, "tree", *arguments, **more)


def block(name, *arguments, known_since="23.11", **more):
    return topology(name, "block", *arguments, known_since=known_since, **more)


def placed(name, plugin, text, place, *arguments):
    """A fifth node says itself where it is."""
    return topology(name, plugin, text, *arguments, extra=f"NodeName=n5 Topology={place}", known_since="25.05")


TOPOLOGIES = [
    tree("plain", TREE),
    tree("as people write it", f"# Spine\r\nswitchname = top \\\n switches=s2,s1 LinkSpeed=900\n\n{LEAVES} # leaf"),
    tree("include", "Include leaves\nSwitchName=top Switches=s[1-2]", others={"leaves": LEAVES + "\n"}),
    tree("host names", TREE.replace("n[3-4]", "h[3-4]")),
    tree("two spines and a node on two leaves", TREE.replace("n[3-4]", "n[2-4]") + "\nSwitchName=t2 Switches=s1,s2"),
    tree("no file", None, "needs topology.conf", "topology.conf", not_run=SLOW),
    tree("empty file", "# later", "No switch is defined", "No switches configured", since="25.11"),
    tree("not key=value", f"{TREE} s3", "is not Key=Value", "something wrong"),
    tree("unknown key", TREE.replace("Switches", "Switchs"), "Did you mean Switches", "something wrong"),
    tree("blocks", BLOCKS, "with TopologyPlugin=topology/block", "something wrong"),
    tree("link speed", f"{TREE} LinkSpeed=400G", "LinkSpeed cannot be", "something wrong"),
    tree("switch twice", f"{TREE}\nSwitchName=s1 Nodes=n4", "defined again", "already been defined"),
    tree("nodes and switches", f"{TREE} Nodes=n1", "both Nodes and Switches", "both child switches and nodes"),
    tree("bare switch", f"{TREE}\nSwitchName=s3", "neither", "neither child switches", until="25.05"),
    tree("switch without nodes", f'{TREE}\nSwitchName=s3 Nodes=""'),
    tree("switch without switches", f'{TREE}\nSwitchName=s3 Switches=""', "Switches is empty"),
    tree("long name", TREE.replace("top", "t" * 65), "over 64", "must be shorter", since="24.11"),
    tree("unknown child", TREE.replace("s[1-2]", "s[1-3]"), "Switches has s3", "invalid child (s3)"),
    tree("child in another case", TREE.replace("s[1-2]", "s1,S2"), "Switches has S2", "invalid child (S2)"),
    tree("own child", TREE.replace("s[1-2]", "s[1-2],top"), "loop: top > top", "invalid child (top)"),
    tree("loop", f"{TREE},up\nSwitchName=up Switches=top", "form a loop", "not a tree"),
    tree("bad range", TREE.replace("n[3-4]", "n[4-3]"), "rising range", "Invalid node name"),
    tree("unknown node", TREE.replace("n[3-4]", "n[3-6]"), warning="Nodes has n[5-6]"),
    tree("no top", LEAVES, warning="No switch is above all nodes of the partition main"),
    tree("a partition for each island", LEAVES, partition="PartitionName=a Nodes=n[1-2] Default=YES"),
    tree(
        "node left out",
        TREE.replace("n[1-2]", "n2"),
        "on no switch. Slurm starts, but refuses jobs on it. Node: n1",
        silent=True,
    ),
    tree(
        "node left out, optional",
        TREE.replace("n[1-2]", "n2"),
        warning="--switches",
        extra="TopologyParam=TopoOptional",
    ),
    tree("future node left out", TREE, warning="Node: n5", extra="NodeName=n5 State=FUTURE"),
    tree(
        "node of no partition left out", TREE, extra="NodeName=n5", partition="PartitionName=a Nodes=n[1-4] Default=YES"
    ),
    tree("function", TREE.replace("n[3-4]", "feature{far}"), extra="NodeName=n5 Feature=far", known_since="24.11"),
    block("plain", BLOCKS),
    block("no file", None, "needs topology.conf", "topology.conf", not_run=SLOW),
    block("empty file", "", "No block is defined", "No blocks configured", since="25.11"),
    block("switches", TREE, "with TopologyPlugin=topology/tree", "something wrong"),
    block("block twice", BLOCKS.replace("b2", "b1"), "defined again", "already been defined"),
    block("bracket in a name", BLOCKS.replace("b1", "b[1"), "BlockName cannot be", "BlockName: b[1", since="24.11"),
    block("bare block", f"{BLOCKS}\nBlockName=b3", "has no Nodes", "hasn't got nodes", until="25.05"),
    block(
        "small block",
        "BlockName=b1 Nodes=n[1-3]\nBlockName=b2 Nodes=n[4-6]",
        "has 1 known",
        "children count",
        until="25.05",
    ),
    block(
        "large block",
        "BlockName=b1 Nodes=n1\nBlockName=b2 Nodes=n[2-4]",
        "has 3 known",
        "children count",
        until="24.05",
    ),
    block("sizes", f"{BLOCKS}\nBlockSizes=2,4,16", "needs Slurm 24.05", until="24.05"),
    block(
        "size over the blocks",
        f"{BLOCKS}\nBlockSizes=3",
        "size of a block is 3",
        "children count",
        known_since="24.05",
        until="25.05",
    ),
    block("size no power of two", f"{BLOCKS}\nBlockSizes=2,6", "BlockSizes cannot be", "Invalid BlockSizes"),
    block("falling sizes", f"{BLOCKS}\nBlockSizes=4,2", "BlockSizes cannot be", "Invalid BlockSizes"),
    block("size 0", f"{BLOCKS}\nBlockSizes=0", "BlockSizes cannot be", "Invalid BlockSizes"),
    block("levels", f"{BLOCKS}\nBlockLevels=0-2,4", "removed in Slurm 24.05", "something wrong", since="24.05"),
    block("bad levels", f"{BLOCKS}\nBlockLevels=16", "BlockLevels cannot be"),
    block("no known node", "BlockName=b1 Nodes=x[1-2]", "No block has a node", "any nodes", known_since="24.05"),
    block("node left out", "BlockName=b1 Nodes=n[2-4]", warning="in no block"),
    topology("no file", "ring", None, "needs topology.conf", "topology.conf", known_since="26.05", not_run=SLOW),
    topology("plain", "ring", "RingName=r1 Nodes=n[1-4]", known_since="26.05"),
    topology("unread file", "", "anything at all", warning="No TopologyPlugin reads"),
    tree(
        "yaml instead",
        None,
        "only from 25.05",
        "topology.conf",
        until="25.05",
        others={"topology.yaml": YAML},
        not_run=SLOW,
    ),
    tree(
        "yaml beside",
        "SwitchName",
        "is not Key=Value",
        "something wrong",
        until="25.05",
        others={"topology.yaml": YAML},
    ),
    topology(
        "partition's from yaml",
        "",
        None,
        partition=f"{PARTITION} Topology=own",
        others={"topology.yaml": YAML},
        known_since="25.05",
    ),
    tree("partition's default", TREE, partition=f"{PARTITION} Topology=default", known_since="25.05"),
    tree(
        "partition's unknown",
        TREE,
        'no topology "own"',
        "Invalid partition topology",
        partition=f"{PARTITION} Topology=own",
        known_since="25.05",
    ),
    placed("node on a leaf", "tree", TREE, "default:s2"),
    placed("node on a new leaf", "tree", TREE, "default:top:s3"),
    placed("node on an unknown leaf", "tree", TREE, "default:s3", "no leaf switch", "Invalid node topology"),
    placed("node on a spine", "tree", TREE, "default:top", "no leaf switch", "Invalid node topology"),
    placed("node in a block", "block", BLOCKS, "default:b2"),
    placed("node in an unknown block", "block", BLOCKS, "default:b3", "or block", "Invalid node topology"),
]
