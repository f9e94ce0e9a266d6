import sys

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.folder import read_folder
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import NEWEST, RELEASES
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check import check
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.cli import main
from tests.unit.check.cases import Case
from tests.unit.check.topologies import BLOCKS, TOPOLOGIES, TREE, YAML, tree
from tests.unit.cluster.machines import A100
from tests.unit.cluster.site import Site


def about_topology(files, release=NEWEST):
    return [finding for finding in check(files, release) if finding.file == "topology.conf"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    "case", [case for case in TOPOLOGIES if not (case.error or case.warning)], ids=lambda case: case.name
)
def test_a_good_topology_has_no_warning(case):
    for release in filter(case.concerns, RELEASES):
        assert about_topology(case.files(), release) == []


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("SwitchName=s2", "SwichName=s2", 2), ("Nodes=n[3", "Node=n[3", 2), ("n[3-4]", "n[3-4", 2), ("=s[1", "=s[0", 3)],
)
def test_one_slip_gives_one_finding_at_its_line(old, new, line):
    findings = about_topology(tree("slip", TREE.replace(old, new)).files())

    assert [(finding.severity, finding.line) for finding in findings] == [("error", line)]


@pytest.mark.parametrize("text", [TREE, BLOCKS])
def test_the_file_is_checked_without_slurm_conf(text):
    assert about_topology({"topology.conf": text}) == []
    assert "defined again" in about_topology({"topology.conf": f"{text}\n{text}"})[0].message


def test_the_command_reads_the_file_and_what_it_includes(tmp_path):
    files = tree("include", "Include leaves", others={"leaves": "SwitchName=s Nodes=n[1-3]\n"}).files()

    result = CliRunner().invoke(main, ["check", str(write(tmp_path, files)), "--slurm-version", "24.11"])

    assert read_folder(tmp_path) == files
    assert result.exit_code == 1
    assert "topology.conf: error: A node of slurm.conf is on no switch" in result.stdout
    assert "Node: n4." in result.stdout


def test_the_command_sees_topology_yaml(tmp_path):
    write(tmp_path, tree("yaml", None, others={"topology.yaml": YAML}).files())

    assert CliRunner().invoke(main, ["check", str(tmp_path), "--slurm-version", "25.05"]).exit_code == 0


def test_a_new_node_that_the_topology_lacks_stops_the_run_before_any_change():
    def variables(nodes):
        files = {"topology.conf": f"SwitchName=s1 Nodes={nodes}\n"}
        return {"slurm_conf_extra": {"TopologyPlugin": "topology/tree"}, "slurm_extra_files": files}

    site = Site(variables=variables("n1"), n1=A100)
    site.run()
    site.submit("n1")
    site.add("n2", A100)
    before = (site.stored, site.in_force, {name: dict(host.disk) for name, host in site.hosts.items()})

    with pytest.raises(GpuyardError, match=r"topology.conf: error: .* on no switch.* Node: n2"):
        site.run()

    assert (site.stored, site.in_force, {name: host.disk for name, host in site.hosts.items()}) == before
    site.variables = variables("n[1-2]")
    site.run()
    assert list(site.config.nodes) == ["n1", "n2"]


@given(st.data(), st.integers(2, 12))
def test_any_tree_in_any_order_passes_until_a_switch_lists_one_above_it(data, size):
    parents = {child: data.draw(st.integers(0, child - 1)) for child in range(1, size)}
    children = {switch: [child for child in parents if parents[child] == switch] for switch in range(size)}
    order = data.draw(st.permutations(range(size)))

    def findings():
        lines = (
            f"SwitchName=s{switch} "
            + (f"Switches=s{children[switch]}".replace(", ", ",") if children[switch] else "Nodes=n[1-4]")
            for switch in order
        )
        return about_topology(tree("drawn", "\n".join(lines)).files())

    assert findings() == []
    children[data.draw(st.sampled_from(sorted(set(parents.values()))))].append(0)
    assert ["form a loop" in finding.message for finding in findings()] == [True]


KEYS = st.sampled_from(["SwitchName", "BlockName", "Nodes", "Switches", "BlockSizes", "BlockLevels", "LinkSpeed"])
VALUES = st.one_of(st.sampled_from(['""', "9" * 5000, "²", "n[1-4]"]), st.text('n012-,[]{ "\\', min_size=1, max_size=6))
LINES = st.lists(st.tuples(KEYS, VALUES).map("=".join), min_size=1, max_size=3).map(" ".join)


@given(st.sampled_from(["tree", "block"]), st.sampled_from(RELEASES), st.lists(LINES, max_size=8))
def test_no_content_makes_the_checker_fail(plugin, release, lines):
    case = Case("drawn", extra=f"TopologyPlugin=topology/{plugin}", others={"topology.conf": "\n".join(lines)})

    for finding in about_topology(case.files(), release):
        assert (finding.line or 0) <= len(lines)
        assert finding.message.isprintable()
        assert finding.fix


def test_work_grows_in_step_with_the_cluster():
    def calls(leaves):
        lines = [f"SwitchName=s{leaf} Nodes=r{leaf}n[1-20]" for leaf in range(leaves)]
        lines += [f"SwitchName=top{spine} Switches=s[0-{leaves - 1}],own" for spine in range(4)]
        text = "\n".join([*lines, "SwitchName=own Nodes=n[1-4]"])
        files = tree("large", text, extra=f"NodeName=r[0-{leaves - 1}]n[1-20]").files()
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(None))
        try:
            assert about_topology(files) == []
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(200) < 10.5 * calls(20)
