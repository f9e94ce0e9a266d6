import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load, node_gres
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import RELEASES, Release
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check import check
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.describe import Node
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.render import Cluster, render
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.settings import cluster_settings, host_settings
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card, Machine
from tests.unit.cluster.machines import A100, ALL, CPU, RTX, facts, hardware, machine
from tests.unit.cluster.site import Site


def rendered(machines, variables=None, release=RELEASES[-1]):
    """As for real machines: the mark of the simulation is taken off."""
    typed = validated(variables or {})
    own = host_settings(typed)
    nodes = {
        name: Node(name, name, name, facts(each) | {"simulated": False}, vars(own.gres), own.node_options)
        for name, each in machines.items()
    }
    return render(Cluster("test", release, "head", "head", cluster_settings(typed)), nodes)


def config_of(variables=None, **machines):
    return Site(variables=variables, **machines or {"n1": A100}).plan().goal.files.config


def gpus_of(config, node):
    return [(line.type, list(each)) for line in config.gres_of(node) if line.name == "gpu" for each in line.devices]


@pytest.mark.parametrize("release", RELEASES, ids=str)
@pytest.mark.parametrize(
    "variables", [{}, {"slurm_gres_shared": True, "slurm_configless": True}], ids=["plain", "more"]
)
def test_each_release_gets_files_without_an_error(release, variables):
    # 22.05 cannot have shards and MIG in one cluster, which the checker reports.
    no_mig = variables and str(release) == "22.05"
    machines = [each for each in ALL if not (no_mig and any(card.mig for card in each.cards))]
    files = rendered({f"n{index}": each for index, each in enumerate(machines)}, variables, release)

    assert [str(finding) for finding in check(files, release) if finding.severity == "error"] == []


@settings(max_examples=40)
@given(st.dictionaries(st.from_regex(r"(n|gpu-|r1\.n)[0-9]{0,3}", fullmatch=True), st.sampled_from(ALL), min_size=1))
def test_any_mix_of_machines_reads_back_as_the_same_gpus(machines):
    config = load(rendered(machines))

    assert config.nodes.keys() == machines.keys()
    for name, each in machines.items():
        gpus = hardware(each).gpus
        assert sorted(gpus_of(config, name)) == sorted((gpu.type, gpu.devices) for gpu in gpus)
        assert sum(node_gres(config.nodes[name].get("gres", "")).values()) == len(gpus)
        assert name in config.partitions["gpu" if gpus else "cpu"].nodes


def test_equal_nodes_share_their_lines_in_any_order():
    names = [f"n{number:02}" for number in range(1, 41)]
    files = rendered(dict.fromkeys(names, RTX))

    assert (files["slurm.conf"].count("NodeName=n[01-40] "), files["gres.conf"].count("NodeName=")) == (1, 2)
    assert files == rendered(dict.fromkeys(reversed(names), RTX))


def test_one_default_job_for_each_gpu_fits_on_every_node():
    config = config_of(n1=A100, n2=RTX)
    options = config.partitions["gpu"].options

    assert options["defcpupergpu"] == "4"
    assert 4 * 4 * int(options["defmempercpu"]) <= int(config.nodes["n1"]["realmemory"])


def test_the_admins_cluster_wide_defaults_are_not_hidden_by_a_partitions():
    config = config_of({"slurm_conf_extra": {"DefMemPerNode": 100, "DefCpuPerGPU": 1}})

    assert not [key for key in config.partitions["gpu"].options if key.startswith(("defmem", "defcpu"))]


def test_cpus_are_bound_unless_the_inventory_says_otherwise():
    bound, free = config_of(), config_of({"slurm_bind_cpus": False})

    assert (bound.settings["taskplugin"], bound.cgroup["constraincores"]) == ("task/cgroup,task/affinity", "yes")
    assert (free.settings["taskplugin"], free.cgroup["constraincores"]) == ("task/cgroup", "no")
    assert bound.cgroup["constraindevices"] == free.cgroup["constraindevices"] == "yes"


@pytest.mark.parametrize(
    ("variables", "key", "value"),
    [
        ({}, "gres", "gpu:a100:4"),
        ({}, "features", "nvidia,vram40gb"),
        ({}, "realmemory", "15564"),
        ({"slurm_memory_percent": "50"}, "realmemory", "8192"),
        ({"slurm_gres_enabled": False}, "gres", None),
        ({"slurm_gres_gpu_type": "big"}, "gres", "gpu:big:4"),
        ({"slurm_gres_shared": True}, "gres", "gpu:a100:4,shard:16"),
        ({"slurm_gres_shared": "yes", "slurm_gres_shards_per_gpu": 2}, "gres", "gpu:a100:4,shard:8"),
        ({"slurm_gres_shards_per_gpu": 2}, "gres", "gpu:a100:4"),
        ({"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia[0,2]"}]}, "gres", "gpu:a100:2"),
        ({"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia1", "type": "x"}]}, "gres", "gpu:x:1"),
        ({"slurm_node_options": {"Weight": 5}}, "weight", "5"),
        ({"slurm_node_options": {"realmemory": 1000}}, "realmemory", "1000"),
        ({"slurm_node_options": {"Feature": ["ib", "nvme"]}}, "features", "nvidia,vram40gb,ib,nvme"),
    ],
)
def test_a_variable_shapes_the_node(variables, key, value):
    assert config_of(variables).nodes["n1"].get(key) == value


def test_both_spellings_of_features_keep_their_order():
    for keys in (["Feature", "Features"], ["Features", "Feature"]):
        config = config_of({"slurm_node_options": dict(zip(keys, "ab", strict=True))})

        assert config.nodes["n1"]["features"].endswith(",a,b")


@pytest.mark.parametrize(
    ("variables", "key", "value"),
    [
        ({}, "clustername", "gpuyard"),
        ({"slurm_cluster_name": "alps"}, "clustername", "alps"),
        ({"slurm_gres_shared": True}, "grestypes", "gpu,shard"),
        ({"slurm_health_check_interval": 60}, "healthcheckinterval", "60"),
        ({"slurm_health_check_interval": 0}, "healthcheckprogram", None),
        ({"slurm_conf_extra": {"returntoservice": 1}}, "returntoservice", "1"),
        ({"slurm_conf_extra": {"ReturnToService": None}}, "returntoservice", None),
        ({"slurm_conf_extra": {"PrologSlurmctld": ["/a", "/b"]}}, "prologslurmctld", "/a\n/b"),
        ({"slurm_configless": True}, "slurmctldparameters", "enable_configless"),
        (
            {"slurm_configless": True, "slurm_conf_extra": {"SlurmctldParameters": "cloud_dns"}},
            "slurmctldparameters",
            "enable_configless,cloud_dns",
        ),
        (
            {"slurm_conf_extra": {"Include": "site.conf"}, "slurm_extra_files": {"site.conf": "KillWait=9\n"}},
            "killwait",
            "9",
        ),
    ],
)
def test_a_variable_shapes_the_cluster(variables, key, value):
    assert config_of(variables).settings.get(key) == value


def test_cgroup_keys_are_added():
    assert config_of({"slurm_cgroup_conf_extra": {"ConstrainSwapSpace": True}}).cgroup["constrainswapspace"] == "yes"


def test_names_and_addresses_reach_the_files():
    site = Site(n1=A100)
    site["n1"].variables = {"slurm_compute_node_name": "gpu1", "slurm_host_address": "10.0.0.2"}
    site["head"].variables = {"slurm_host_address": "10.0.0.1"}
    config = site.plan().goal.files.config

    assert (config.nodes["gpu1"]["nodehostname"], config.nodes["gpu1"]["nodeaddr"]) == ("n1", "10.0.0.2")
    assert config.settings["slurmctldhost"] == "head(10.0.0.1)"


def test_gpus_are_accounted_only_with_a_database():
    site = Site(n1=A100)
    assert "accountingstoragetres" not in site.plan().goal.files.config.settings

    site.add("db", group="slurm_database")
    keys = site.plan().goal.files.config.settings

    assert (keys["accountingstoragehost"], keys["accountingstoragetres"]) == ("db", "gres/gpu,gres/gpu:a100")


def test_partitions_take_names_ranges_and_groups():
    partitions = [
        {"name": "all", "max_time": "2-00:00:00"},
        {"name": "some", "nodes": "n[1,3]", "default": True, "options": {"PriorityTier": 2}},
        {"name": "rack", "nodes": ["rack2"]},
    ]
    site = Site(variables={"slurm_partitions": partitions}, n1=A100, n2=RTX, n3=CPU)
    site.groups["rack2"] = ["n2", "head"]
    found = site.plan().goal.files.config.partitions

    assert {name: (sorted(each.nodes), each.options["default"]) for name, each in found.items()} == {
        "all": (["n1", "n2", "n3"], "NO"),
        "some": (["n1", "n3"], "YES"),
        "rack": (["n2"], "NO"),
    }
    assert (found["all"].options["maxtime"], found["some"].options["prioritytier"]) == ("2-00:00:00", "2")


@pytest.mark.parametrize(
    "variables",
    [
        {"slurm_conf_extra": {"SlurmdParameters": "l3cache_as_socket"}},
        {"slurm_node_options": {"Sockets": 4, "CoresPerSocket": 2}},
    ],
)
def test_cores_are_left_out_where_slurm_counts_sockets_otherwise(variables):
    assert "Cores=" in rendered({"n1": A100})["gres.conf"]
    assert "Cores=" not in rendered({"n1": A100}, variables)["gres.conf"]


def test_autodetect_is_set_for_each_node_by_its_vendor():
    config = load(rendered({"n1": A100, "n2": machine("mi210", "mi210"), "n3": CPU}, {"slurm_gres_autodetect": True}))

    assert [config.autodetect_of(name) for name in ("n1", "n2", "n3")] == ["nvml", "rsmi", None]


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"slurm_memory_percent": 0}, "slurm_memory_percent: found 0"),
        ({"slurm_memory_percent": "most"}, "slurm_memory_percent"),
        ({"slurm_cluster_name": "a b"}, "slurm_cluster_name"),
        ({"slurm_gres_gpu_type": "a:b"}, "slurm_gres_gpu_type"),
        ({"slurm_gres_shared": True, "slurm_gres_shards_per_gpu": 0}, "slurm_gres_shards_per_gpu"),
        ({"slurm_gres_gpu_devices": [{"device_file": "nvidia0"}]}, "below /dev"),
        ({"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia[0,0]"}]}, "listed twice"),
        ({"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia9"}]}, "/dev/nvidia9, which does not exist"),
        ({"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia0"}], "slurm_gres_autodetect": True}, "Keep one"),
        ({"slurm_partitions": [{"name": "a"}, {"name": "a"}]}, "is taken"),
        ({"slurm_partitions": [{"name": "a", "default": True}, {"name": "b", "default": True}]}, "more than one"),
        ({"slurm_partitions": [{"name": "a", "nodes": ["n7"]}]}, "lists n7"),
        ({"slurm_partitions": [{"name": "a", "nodes": ["n[1-999999]"]}]}, "limit"),
        ({"slurm_partitions": [{"name": "a", "node": ["n1"]}]}, "node"),
        ({"slurm_partitions": [None]}, "slurm_partitions"),
        ({"slurm_partitions": ["gpu"]}, "slurm_partitions"),
        ({"slurm_conf_extra": ["KillWait=9"]}, "slurm_conf_extra"),
        ({"slurm_conf_extra": {"NodeName": "x"}}, "slurm_compute"),
        ({"slurm_conf_extra": {"KillWait": 1, "killwait": 2}}, "twice"),
        ({"slurm_conf_extra": {"KillWait": {"a": 1}}}, "found dict"),
        ({"slurm_conf_extra": {"KilWait": 1}}, "KillWait"),
        ({"slurm_node_options": {"RealMemory": "16G"}}, "whole number"),
        ({"slurm_cgroup_conf_extra": {"TaskAffinity": "yes"}}, "TaskAffinity"),
        ({"slurm_extra_files": {"../motd": ""}}, "plain file name"),
        ({"slurm_extra_files": {"gres.conf": ""}}, "is rendered"),
        ({"slurm_extra_files": {"jwt.key": "x"}}, "secret"),
        ({"slurm_extra_files": {"a.conf": None}}, "a.conf"),
        ({"slurm_munge_key": "c2hvcnQ="}, "slurm_munge_key"),
        ({"gpuyard_accept_hardware": ["n7"]}, "n7 is no compute node"),
    ],
)
def test_a_bad_variable_is_refused_by_name(variables, named):
    with pytest.raises(GpuyardError) as refusal:
        config_of(variables)

    assert named in str(refusal.value)


def test_a_key_of_a_later_release_never_reaches_an_older_daemon():
    variables = {"slurm_conf_extra": {"PrologTimeout": 30}}

    assert Site("25.05.1", variables, n1=A100).plan().drafter.release == Release(25, 5)
    with pytest.raises(GpuyardError, match="PrologTimeout"):
        Site("24.11.5", variables, n1=A100).plan()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("slurm_partitions: [{name: a, max_time: 12:00:00}]", "MaxTime=12:00:00"),
        ("slurm_partitions: [{name: a, options: {DefaultTime: 30:00}}]", "DefaultTime=30:00"),
        ("slurm_partitions: [{name: a, options: {OverSubscribe: NO}}]", "OverSubscribe=NO"),
        ("slurm_partitions: [{name: no}]", "PartitionName=no "),
        ("slurm_conf_extra: {PreemptMode: OFF}", "PreemptMode=OFF"),
        ("slurm_node_options: {Features: [12.10]}", ",12.10"),
        ("slurm_node_options: {Features: [on]}", ",on"),
        ("slurm_gres_gpu_type: 1.10", "gpu:1.10:"),
    ],
)
def test_yamls_traps_never_change_a_value(written, meant):
    variables = yaml.safe_load(written)
    try:
        text = rendered({"n1": RTX}, variables)["slurm.conf"]
    except GpuyardError as refusal:
        assert next(iter(variables)) in str(refusal)
    else:
        assert meant.lower() in text.lower()


@settings(max_examples=120)
@given(st.text(st.sampled_from("ab1 =#\"'\\,;{}%$[]é\n\t\u00a0+"), max_size=8))
def test_the_admins_text_arrives_unchanged_or_is_refused_by_name(text):
    variables = {
        "slurm_conf_extra": {"MailDomain": text},
        "slurm_partitions": [{"name": "p", "options": {"AllowGroups": text, "Hidden": "YES"}}],
        "slurm_extra_files": {"note.txt": text},
    }
    try:
        files = rendered({"n1": CPU}, variables)
    except GpuyardError as refusal:
        assert "slurm_conf_extra.MailDomain" in str(refusal)
        return
    config = load(files)
    options = config.partitions["p"].options

    assert (config.settings["maildomain"], options["allowgroups"], files["note.txt"]) == (text, text, text)
    assert options["hidden"] == "YES"


def test_a_misspelt_key_of_a_partition_names_the_nearest():
    with pytest.raises(GpuyardError, match=r"slurm_partitions\.maxtime: no such key\. The nearest one is max_time"):
        validated({"slurm_partitions": [{"name": "gpu", "maxtime": "1:00:00"}]})


def test_gpus_are_listed_by_type_as_slurm_numbers_them_and_their_links_follow():
    config = config_of(n1=Machine((Card("a100"), Card("t4"), Card("a100"))))

    assert gpus_of(config, "n1") == [("a100", ["/dev/nvidia0"]), ("a100", ["/dev/nvidia2"]), ("t4", ["/dev/nvidia1"])]
    assert [line.options["links"] for line in config.gres_of("n1")] == ["-1,12,0", "12,-1,0", "0,0,-1"]


@pytest.mark.parametrize("name", ["gpuyard_expect", "slurm_fair_use", "slurm_partitions"])
def test_a_number_in_place_of_keys_is_refused_by_name(name):
    with pytest.raises(GpuyardError, match=f"{name}: found 8. Give keys and values"):
        config_of({name: 8})
