from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster import clock, shared_home
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster import host_names as names
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import change
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import host_names, registry
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.projection import after_roles
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preflight import warnings_of
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.unit.cluster.machines import A100
from tests.unit.cluster.site import Site

GROUPS = {"slurm_controller": ["head"], "slurm_compute": ["n1", "n2"]}
ADDRESSES = {"head": "10.0.0.1", "n1": "10.0.0.2", "n2": "10.0.0.3"}
TABLE = {address: [host] for host, address in ADDRESSES.items()}
ROOT = "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"


def parts(host, **variables):
    played = ["controller" if host == "head" else "compute"]
    return registry.for_host(validated(variables), Place(host, played, GROUPS, addresses=ADDRESSES))


def entries(text):
    return [line for line in text.splitlines() if not line.startswith("#")]


def test_a_hosts_own_name_leaves_the_loopback_and_keeps_its_domain():
    text, _ = names.with_block("127.0.0.1 localhost n1\n127.0.1.1\tn1.example.org n1\n", TABLE)

    assert entries(text) == [
        "127.0.0.1 localhost # kept by gpuyard",
        *("10.0.0.1 head", "10.0.0.2 n1.example.org n1", "10.0.0.3 n2"),
    ]


def test_the_sites_own_address_for_a_name_wins():
    text, disputed = names.with_block("192.0.2.9 head\n10.0.0.3 n2\n", TABLE)

    assert (disputed, "10.0.0.1" in text) == (["head"], False)


def test_cloud_inits_template_loses_its_loopback_name():
    text, _ = names.with_block("127.0.1.1 {{fqdn}} {{hostname}}\n", TABLE, ("{{fqdn}}", "{{hostname}}"))

    assert entries(text) == ["10.0.0.1 head", "10.0.0.2 n1", "10.0.0.3 n2"]


def test_a_block_without_its_end_takes_none_of_the_sites_lines():
    text = names.with_block("", TABLE)[0].replace("# END gpuyard", "192.0.2.9 filer")

    with pytest.raises(GpuyardError, match="Put that line back"):
        names.with_block(text, TABLE)


@seed(1)
@settings(max_examples=50, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["127.0.1.1", "::1", "10.0.0.9", "n1", "n1.x", "y", "#", "\t", "\udcff"]))))
def test_the_block_is_stable_and_can_be_taken_out_without_a_trace(lines):
    original = "".join(" ".join(words) + "\n" for words in lines)
    text, _ = names.with_block(original, TABLE)

    assert names.with_block(text, TABLE)[0] == text
    assert names.without_block(text) == original


def test_addresses_come_from_the_inventory_and_never_from_a_tunnel():
    ssh = {"head": "192.0.2.1", "n1": "10.0.0.2", "n2": "127.0.0.1"}
    place = Place("n1", ["compute"], GROUPS, False, {"head": "10.0.0.1"}, {"n1": "gpu1"}, ssh)

    assert host_names.table(place) == {"10.0.0.1": ["head"], "10.0.0.2": ["gpu1", "n1"]}


def fresh_site(n1, ahead=0, **variables):
    site = Site(n1=A100, n2=A100)
    for name, address in ADDRESSES.items():
        site[name].variables = {"slurm_host_address": address}
    site["n1"].survey, site["n1"].ahead = n1, ahead
    situation = site.situation()
    hosts = {
        name: replace(host, settings=replace(host.settings, features=parts(name, **variables)))
        for name, host in situation.hosts.items()
    }
    return replace(situation, hosts=hosts)


def test_the_first_check_lets_through_what_the_roles_will_mend():
    situation = fresh_site({"hostname": "n2"}, 900, gpuyard_host_names=True, gpuyard_clock=True)
    situation = replace(situation, inventory=replace(situation.inventory, addresses={}, ssh_addresses=ADDRESSES))
    situation.hosts["n1"].survey.resolved["head"] = "127.0.1.1"
    situation.hosts["n2"].survey.resolved["head"] = None
    with pytest.raises(GpuyardError, match=r"(?s)resolves to 127.*does not resolve.*also that of.*900 s"):
        Plan(situation)

    foreseen, due = after_roles(situation)

    assert Plan(foreseen).description.nodes["n1"].hostname == "n1"
    assert due == {"n1", "n2"}


@pytest.mark.parametrize("survey", [{"runs_jobs": True}, {"units": {"slurmd": ["active"]}}])
def test_a_host_on_which_slurm_runs_is_neither_renamed_nor_stepped(survey):
    foreseen, due = after_roles(
        fresh_site({"hostname": "old", **survey}, 900, gpuyard_host_names=True, gpuyard_clock=True)
    )

    assert (foreseen.hosts["n1"].survey.hostname, due) == ("old", set())
    assert any(warning.startswith("n1: not renamed") for warning in warnings_of(foreseen))
    with pytest.raises(GpuyardError, match="not stepped while Slurm runs"):
        Plan(foreseen)


def test_with_the_parts_off_nothing_is_foreseen():
    situation = fresh_site({"hostname": "old"}, 900)

    assert after_roles(situation) == (situation, set())


def test_the_controller_keeps_the_packaged_sources_but_never_their_step():
    sources = clock.source_lines("", [], "pool time.example iburst\n#server old.example\nmakestep 1 3\n")

    assert entries(clock.conf_text(sources, "/drift", ["10.0.0.2"])) == [
        *("pool time.example iburst", "driftfile /drift", "rtcsync", "local stratum 10", "allow 10.0.0.2")
    ]


@pytest.mark.parametrize(("running", "steps"), [([], 1), (["slurmd"], 0)])
def test_the_clock_is_stepped_only_without_slurm(monkeypatch, running, steps):
    done = []
    monkeypatch.setattr(clock, "run", lambda *_, **__: Outcome(0, "0A000001,10.0.0.1,11,1700000000.0,-1200.5,0"))
    monkeypatch.setattr(clock, "active", lambda *_: running)
    monkeypatch.setattr(clock.survey, "runs_jobs", lambda: False)
    monkeypatch.setattr(change, "output_of", lambda argv, _: done.append(argv))

    clock._step(change.Change(), 1)

    assert done == [("chronyc", "makestep")] * steps


def test_another_time_daemon_is_left_alone(monkeypatch):
    monkeypatch.setattr(clock.survey, "in_container", lambda: False)
    monkeypatch.setattr(clock, "active", lambda *_: ["ntpsec"])

    assert clock.kept_by_others("debian", baking=False) == "the site's ntpsec"


def test_a_host_of_the_cluster_serves_the_others_and_a_filer_serves_all():
    server, client = (parts(host, gpuyard_shared_home="head:/srv/home/")["shared_home"] for host in ("head", "n1"))
    of_filer = parts("head", gpuyard_shared_home="[fd00::9]:/vol")["shared_home"]

    assert (server["source"], server["clients"]) == ("/srv/home", ["10.0.0.2", "10.0.0.3"])
    assert (client["source"], client["serves"]) == ("10.0.0.1:/srv/home", False)
    assert (of_filer["source"], of_filer["serves"]) == ("[fd00::9]:/vol", False)
    assert not any(path.startswith("/home") for path in client["watched"])
    assert entries(shared_home.exports_text("/home", [])) == []


@pytest.mark.parametrize(
    "variables",
    [
        *({"gpuyard_shared_home": bad} for bad in ("head", "/home", "head:home", "head:/", "head:/etc", "a b:/home")),
        *({"gpuyard_shared_home": bad} for bad in ("head:/home/x", "head:/a/../etc", "head:/home\n", "*:/home")),
        *({"gpuyard_shared_home": "filer:/x", "gpuyard_shared_home_path": bad} for bad in ("/", "/usr", "a", "/a b")),
        {"gpuyard_clock": True, "gpuyard_clock_servers": ["a\nmakestep 1 -1"]},
        {"gpuyard_clock_servers": ["time.example"]},
    ],
)
def test_a_bad_variable_is_named(variables):
    with pytest.raises(GpuyardError, match=f"^{list(variables)[-1]}"):
        parts("n1", **variables)


def test_the_admins_keys_are_never_mounted_over(tmp_path):
    assert shared_home.judge(str(tmp_path), "head:/home", ROOT, "", None) == ""
    (tmp_path / "admin/.ssh").mkdir(parents=True)

    with pytest.raises(GpuyardError, match=r"holds admin\. .*gpuyard_shared_home_path"):
        shared_home.judge(str(tmp_path), "head:/home", ROOT, "", None)


@pytest.mark.parametrize(
    ("mount", "fstab", "keeper"),
    [
        ("30 20 0:5 / /site/home rw - lustre mds:/fs rw\n", "", "the site's lustre mount"),
        ("30 20 0:5 / /site rw shared:2 - autofs map rw\n", "", "the site's autofs mount"),
        ("", "filer:/h /site/home/ nfs defaults\n", "the site's /etc/fstab"),
        ("", "#filer:/h /site/home nfs defaults\n", ""),
    ],
)
def test_the_sites_own_mount_is_left_alone(mount, fstab, keeper):
    assert shared_home.judge("/site/home", "head:/home", ROOT + mount, fstab, None) == keeper


@pytest.mark.parametrize(
    ("mount", "unit", "cause"),
    [
        ("/site/home rw - xfs /dev/sdb", None, "a disk of this host's own"),
        ("/site/home/data rw - nfs4 filer:/data", None, "would hide the mount /site/home/data"),
        (
            "/site/home rw - nfs4 old:/home",
            shared_home.mount_text("/site/home", "old:/home"),
            "still mounted from old:/home",
        ),
    ],
)
def test_what_is_in_the_way_is_named(monkeypatch, mount, unit, cause):
    monkeypatch.setattr(shared_home, "addresses_of", lambda name: {name})

    with pytest.raises(GpuyardError, match=cause):
        shared_home.judge("/site/home", "head:/home", f"{ROOT}30 20 0:5 / {mount} rw\n", "", unit)


def test_the_same_server_under_another_name_is_no_change_of_home():
    mounts, unit = f"{ROOT}30 20 0:5 / /h rw - nfs4 localhost:/h rw\n", shared_home.mount_text("/h", "localhost:/h")

    assert shared_home.judge("/h", "127.0.0.1:/h", mounts, "", unit) == ""


def test_check_mode_writes_nothing_and_a_write_keeps_foreign_bytes(tmp_path):
    path = tmp_path / "hosts"
    path.write_bytes(b"# caf\xe9\n")
    text = change.read(path) + "more\n"

    assert change.Change(check_mode=True).put(path, text)
    assert path.read_bytes() == b"# caf\xe9\n"
    assert change.Change().put(path, text)
    assert path.read_bytes() == b"# caf\xe9\nmore\n"


def test_localhost_stays_on_the_loopback():
    place = Place("n1", [], {"slurm_compute": ["localhost"]}, False, {"localhost": "10.0.0.2"}, {"localhost": "n1"})

    assert host_names.table(place) == {"10.0.0.2": ["n1"]}
