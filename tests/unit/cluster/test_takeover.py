"""A takeover keeps what it finds, names what it cannot keep, and prints an inventory that says the same."""

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar
from ansible.template import trust_as_template as trusted
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.store import Stored
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import messages
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import value_of
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.cluster.machines import CPU, RTX
from tests.unit.cluster.site import Site

FILES = {
    "slurm.conf": """ClusterName=legacy
SlurmctldHost=head(10.0.0.1)
SlurmUser=slurm
StateSaveLocation=/srv/state
SelectType=select/cons_tres
GresTypes=gpu,bandwidth
TaskPlugin=task/affinity
PrologFlags=Contain,X11
PrivateData=jobs KillWait=45
JobSubmitPlugins=lua
Prolog=/etc/slurm/prolog.sh
HealthCheckProgram=/usr/sbin/nhc
HealthCheckInterval=120
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=db
JobCompPass=hunter2
Include /etc/slurm/licenses.conf
Include nodes.conf
PartitionName=DEFAULT MaxTime=12:00:00
PartitionName=main Nodes=n[1-2] Default=YES AllowGroups=research
PartitionName=big Nodes=n1 PriorityTier=5 DefMemPerCPU=100
""",
    "nodes.conf": """NodeName=DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=900 State=UNKNOWN
NodeName=n1 Gres=gpu:rtx4090:2,bandwidth:4G Feature=ib,rack7 Weight=10 NodeAddr=10.0.0.2
NodeName=n2 Gres=gpu:rtx4090:2 Features=007
""",
    "gres.conf": "Name=gpu Type=rtx4090 File=/dev/nvidia[0-1]\n",
    "cgroup.conf": "ConstrainDevices=yes\nAllowedRAMSpace=110\n",
    "licenses.conf": "Licenses=matlab:2\n",
    "prolog.sh": '#!/bin/bash\necho "${#HOME} {{ not a template }}"\n',
    "job_submit.lua": "function slurm_job_submit() return 0 end\n",
    "notes.txt": "not Slurm's\n",
}


def by_hand(more="", **variables):
    site = Site(variables={"slurm_takeover": True, **variables}, n1=RTX, n2=RTX)
    site.start_by_hand(FILES | {"slurm.conf": FILES["slurm.conf"] + more})
    return site


def paste(site, printed):
    """As Ansible reads it from a file of the inventory."""
    loader = DataLoader()
    inventory = loader.load(trusted(printed.partition("\n")[2]))["all"]
    template = Templar(loader).template
    site.variables = {name: value_of(name, inventory["vars"], template) for name in inventory["vars"]}
    for host, own in inventory.get("hosts", {}).items():
        site[host].variables = own


def test_nothing_is_lost_and_no_yes_is_needed():
    site = by_hand()
    assert site.removals() == []

    config = site.run().config

    keys = config.settings
    assert (keys["privatedata"], keys["killwait"], keys["licenses"]) == ("jobs", "45", "matlab:2")
    assert (keys["prologflags"], keys["taskplugin"]) == (
        "Contain,X11,Alloc,ForceRequeueOnFail",
        "task/cgroup,task/affinity",
    )
    assert (keys["slurmctldhost"], keys["grestypes"]) == ("head(10.0.0.1)", "gpu,bandwidth")
    assert "Include licenses.conf" in site["n1"].conf() and "nodes.conf" not in site["n1"].conf()
    assert "also runs Prolog=/etc/slurm/prolog.sh" in site["n1"].conf()
    assert "also runs HealthCheckProgram=/usr/sbin/nhc" in site["n1"].conf()
    n1 = config.nodes["n1"]
    assert (n1["weight"], n1["realmemory"], n1["nodeaddr"]) == ("10", "900", "10.0.0.2")
    assert n1["features"].endswith(",ib,rack7") and n1["gres"] == "gpu:rtx4090:2,bandwidth:4G"
    main, big = config.partitions["main"], config.partitions["big"]
    assert main.options == {"nodes": "n[1-2]", "default": "YES", "maxtime": "12:00:00", "allowgroups": "research"}
    assert (big.nodes, big.options["prioritytier"], big.options["defmempercpu"]) == ({"n1"}, "5", "100")
    assert (config.cgroup["allowedramspace"], config.cgroup["constrainramspace"]) == ("110", "no")


def test_later_runs_keep_it_too_and_a_new_node_gets_the_files_and_the_default_partition():
    site = by_hand().run()
    site.variables = {}
    assert site.plan().rounds() == []
    site.add("n3", CPU)

    config = site.run().config

    assert "n3" in config.partitions["main"].nodes - config.partitions["big"].nodes
    assert site["n3"].confs().keys() == FILES.keys() - {"nodes.conf", "notes.txt"}


def test_the_printed_inventory_changes_no_file_and_from_then_on_decides_alone():
    site = by_hand()
    printed = messages.format_kept(site.plan())
    files = dict(site.run().stored.good)
    assert "hunter2" not in printed

    paste(site, printed)

    assert load(site.run().stored.good).settings == load(files).settings
    assert (site.config.nodes, site.config.partitions) == (load(files).nodes, load(files).partitions)
    assert site.stored.good["prolog.sh"] == FILES["prolog.sh"]
    assert site.stored.kept == {"settings": {"JobCompPass": ["hunter2"]}}
    del site.variables["slurm_conf_extra"]["KillWait"]
    assert "killwait" not in site.run().config.settings


@settings(max_examples=30)
@given(st.text("0123456789:.-_NOyes{}%!&*'@,[]", min_size=1, max_size=12))
def test_any_value_survives_being_printed_and_pasted(value):
    site = by_hand(f"MailDomain={value}\n")
    printed = messages.format_kept(site.plan())

    paste(site, printed)

    assert site.variables["slurm_conf_extra"]["MailDomain"] == value


def test_a_script_that_differs_between_hosts_stays_as_it_is_on_each():
    site = by_hand()
    site["n2"].put({"prolog.sh": "#!/bin/sh\necho n2\n"})

    site.run()

    assert (site["n1"].conf("prolog.sh"), site["n2"].conf("prolog.sh")) == (FILES["prolog.sh"], "#!/bin/sh\necho n2\n")


def test_a_kept_file_follows_its_edits_on_the_controller():
    site = by_hand().run()
    site["head"].put({"job_submit.lua": "-- new\n"})

    assert site.run()["head"].conf("job_submit.lua") == site["n1"].conf("job_submit.lua") == "-- new\n"


@pytest.mark.parametrize(
    ("more", "variables", "said"),
    [
        ("", {"slurm_conf_extra": {"PrologFlags": None}}, "PrologFlags=Contain,X11, which becomes Alloc"),
        ("", {"slurm_conf_extra": {"PrivateData": None}}, "PrivateData=jobs: every user can then see"),
        ("", {"slurm_partitions": [{"name": "main"}]}, "The partition big: jobs that ask for it"),
        ("", {"slurm_node_options": {"Features": "ib"}}, "n1: the features rack7: jobs with such a --constraint"),
        ("", {"slurm_gres_gpu_type": "fast"}, "n[1-2]: the GRES gpu:rtx4090: jobs that ask for it"),
        ("", {"slurm_extra_files": {"notes.txt": "mine\n"}}, "The present text of /etc/slurm/notes.txt on head,n[1-2]"),
        ("", {"slurm_node_options": {"ThreadsPerCore": 1}}, "n[1-2]: the count of 16 CPUs, which becomes 8"),
        ("", {"slurm_memory_percent": 50}, "realmemory=900, which becomes"),
        ("NodeSet=fast Nodes=n1\n", {}, "The line NodeSet=fast: partitions keep their nodes"),
        ("ProctrackType=proctrack/pgid\n", {}, "ProctrackType=proctrack/pgid, which becomes proctrack/cgroup: jobs"),
    ],
)
def test_what_would_be_dropped_is_named_with_its_effect(more, variables, said):
    assert any(said in each for each in by_hand(more, **variables).removals())


def test_a_partition_that_the_inventory_names_keeps_its_rules_and_its_nodes():
    site = by_hand(slurm_partitions=[{"name": "main"}, {"name": "big", "options": {"MaxNodes": 1}}])

    partitions = site.run().config.partitions

    assert partitions["main"].options["allowgroups"] == "research"
    assert (partitions["big"].nodes, partitions["big"].options["maxnodes"]) == ({"n1"}, "1")


@pytest.mark.parametrize(
    ("variables", "asked", "said"),
    [
        ({"slurm_node_options": {"Features": "ib"}}, {"features": ["rack7"]}, 'feature "rack7", which job 1 asked'),
        ({"slurm_conf_extra": {"Include": None}}, {"licenses": ["matlab"]}, 'license "matlab" would go, and job 1'),
        ({"slurm_partitions": [{"name": "main", "nodes": ["n2"]}]}, {"features": ["rack7"]}, "would strand job 1"),
    ],
)
def test_a_pending_job_that_would_be_stranded_stops_it_even_with_a_yes(variables, asked, said):
    site = by_hand(gpuyard_confirm=True, **variables)
    site.submit(partition="main", **asked)

    with pytest.raises(GpuyardError, match=said):
        site.run()


def test_what_was_kept_outlasts_the_loss_of_the_controllers_record():
    site = by_hand().run()
    before, site.stored, site.variables = site.stored, Stored(), {}
    assert site.removals() == []

    after = load(site.run().stored.good)

    assert (after.settings, after.nodes) == (load(before.good).settings, load(before.good).nodes)
    assert (after.partitions, after.cgroup) == (load(before.good).partitions, load(before.good).cgroup)
    assert site.plan().rounds() == []


def edited(old, new, name="slurm.conf", version="24.11.5"):
    site = Site(version, {"slurm_takeover": True}, n1=RTX, n2=RTX)
    site.start_by_hand(FILES | {name: FILES[name].replace(old, new)})
    return site


def test_hardware_that_slurm_conf_has_and_the_node_lacks_is_not_accepted():
    with pytest.raises(GpuyardError, match=r"n2: it has 2 GPUs, and slurm\.conf gives it 4"):
        edited("gpu:rtx4090:2 Features", "gpu:rtx4090:4 Features", "nodes.conf").plan()


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (
            ("gpu:rtx4090:2 Features", "gpu:rtx4090:1 Features", "nodes.conf"),
            "n2: the count of 1 GPUs, which becomes 2",
        ),
        (("ConstrainDevices=yes", "", "cgroup.conf"), "Jobs' access to GPUs that they did not ask for"),
        (("SelectType=select/cons_tres", "", "slurm.conf", "22.05.8"), "Whole nodes for each job"),
    ],
)
def test_what_the_site_held_back_or_left_to_slurms_defaults_needs_a_yes(edit, said):
    assert [each for each in edited(*edit).removals() if not each.startswith(said)] == [] != edited(*edit).removals()


def test_the_older_keys_for_controllers_keep_their_meaning():
    site = edited("SlurmctldHost=head(10.0.0.1)", "ControlMachine=head\nControlAddr=10.0.0.1\nBackupController=spare")

    assert site.removals() == []
    assert site.run().config.settings["slurmctldhost"] == "head(10.0.0.1)\nspare"
    assert "Backup" not in site["head"].conf()


@pytest.mark.parametrize(
    ("old", "new", "default"), [(" Default=YES", "", []), ("Tier=5", "Tier=5 Default=YES", ["big"])]
)
def test_the_default_partition_is_the_one_that_slurm_took(old, new, default):
    partitions = edited(old, new).run().config.partitions

    assert [name for name, each in partitions.items() if each.options["default"] == "YES"] == default


def test_a_file_with_a_password_is_kept_and_not_printed():
    site = edited("Licenses=matlab:2", "Licenses=matlab:2\nJobCompUser=x\nJobCompPass=hunter3", "licenses.conf")

    assert "hunter" not in messages.format_kept(site.plan())
    assert "hunter3" in site.run().stored.good["licenses.conf"]


def test_a_variable_of_its_own_wins_over_a_kept_key():
    site = by_hand().run()

    assert site.run(slurm_health_check_interval=600).config.settings["healthcheckinterval"] == "600"


def test_a_rollback_after_the_record_was_lost_deletes_no_kept_file():
    site = by_hand().run()
    site.stored, site.variables = Stored(), {"slurm_conf_extra": {"KillWait": 50}}
    plan = site.plan()
    site.apply(plan.step([]), until="confirm")

    site.apply(plan.rollback())

    assert site["n1"].conf("prolog.sh") == FILES["prolog.sh"]
