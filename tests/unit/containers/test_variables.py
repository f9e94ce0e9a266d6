"""From the variables to each host's packages, and to the cluster's files."""

import hashlib
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import plugstack, tcpx
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import PLUGSTACK, Desired
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.sources import (
    System,
    extras_of,
    sources_of,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.containers import (
    desired_of,
    tcpx_images,
    with_sums,
)
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preparation import Key, hosts_to_prepare

from tests.unit.cluster.machines import A100
from tests.unit.cluster.site import KEY, Site, running

UBUNTU = System("debian", "ubuntu 24.04", "x86_64")
TRIXIE = System("debian", "debian 13", "x86_64")
EL9 = System("el", "el 9", "aarch64")
SUM = "ab" * 32


def desired(runtimes, groups=("compute",), has_login=True, base="/", others=None, **short):
    given = {f"gpuyard_container_{name}": value for name, value in {"runtimes": runtimes, **short}.items()}
    return desired_of(validated(given | (others or {})), groups, has_login, str(base))


def downloads(wanted, system, present=()):
    return {each.file_name: each.sha256 for each in sources_of(wanted, system, present) if each.kind == "url"}


def test_no_host_gets_anything_by_default():
    assert desired(None, groups=("controller", "compute", "login")) is None


def test_pyxis_brings_enroot():
    assert desired("pyxis").runtimes == ["enroot", "pyxis"]


def test_the_controller_gets_runtimes_only_where_people_work_on_it():
    assert desired(["pyxis"], ["controller"], has_login=False).runtimes == ["enroot", "pyxis"]
    assert desired(["pyxis"], ["controller"]) is None
    assert desired(["pyxis"], ["database"], has_login=False) is None


def test_import_tools_go_where_people_log_in():
    def tools(group):
        return {"skopeo", "umoci"} & {each.location for each in sources_of(desired(["apptainer"], [group]), UBUNTU, ())}

    assert (tools("login"), tools("compute")) == ({"skopeo", "umoci"}, set())


def test_apptainer_gets_the_time_zone_without_which_it_starts_no_container():
    assert "tzdata" in [each.location for each in sources_of(desired(["apptainer"]), UBUNTU, ())]


def test_a_configless_controller_only_passes_plugstack_conf_on():
    assert desired(["pyxis"], ["controller"], others={"slurm_configless": True}) == Desired(plugstack=PLUGSTACK)


def test_the_sites_own_plugstackconfig_is_followed():
    assert (
        desired(["pyxis"], others={"slurm_conf_extra": {"plugStackConfig": "/opt/s.conf"}}).plugstack == "/opt/s.conf"
    )


def test_a_download_without_a_checksum_is_refused_by_file_name():
    with pytest.raises(GpuyardError, match=r'unchecked download is refused.*under "enroot\+caps_4.1.2-1_amd64.deb"'):
        sources_of(desired(["enroot"], checksums={"enroot_4.1.2-1_amd64.deb": SUM}), UBUNTU, ())


def test_the_makers_files_fit_the_system():
    names = ["enroot-4.1.2-1.el8.aarch64.rpm", "enroot+caps-4.1.2-1.el8.aarch64.rpm"]
    wanted = desired(["enroot", "apptainer"], checksums=dict.fromkeys(names, f" SHA256:{SUM.upper()}"))

    assert downloads(wanted, EL9) == dict.fromkeys(names, SUM)
    assert "apptainer" in [each.location for each in sources_of(wanted, EL9, ())]
    assert list(downloads(desired(["apptainer"]), UBUNTU)) == ["apptainer_1.4.5_amd64.deb"]
    with pytest.raises(GpuyardError, match=r"apptainer_1.4.5-trixie\+_amd64.deb has no known checksum"):
        downloads(desired(["apptainer"]), TRIXIE)


def test_a_baked_host_downloads_nothing():
    assert downloads(desired(["enroot", "apptainer"]), TRIXIE, present=["enroot", "apptainer"]) == {}


def test_a_package_of_the_other_family_is_refused():
    with pytest.raises(GpuyardError, match=r"e.deb is no .rpm file"):
        sources_of(desired(["enroot"], packages={"enroot": ["https://h/e.deb"]}, checksums={"e.deb": SUM}), EL9, ())


def test_nvidias_tool_is_taken_along_only_for_enroot_on_nvidia_gpus():
    cases = [("enroot", True), ("enroot", False), ("apptainer", True)]

    found = ["libnvidia-container-tools" in extras_of(desired([runtime]), UBUNTU, gpus) for runtime, gpus in cases]

    assert found == [True, False, False]


def test_a_file_is_found_beside_the_inventory_and_has_to_match_a_given_sum(tmp_path):
    (tmp_path / "p.deb").write_bytes(b"content")
    wanted = desired(["pyxis"], base=tmp_path, packages={"pyxis": ["p.deb"]})

    assert wanted.packages == {"pyxis": [str(tmp_path / "p.deb")]}
    assert with_sums(wanted).checksums == {"p.deb": hashlib.sha256(b"content").hexdigest()}
    with pytest.raises(GpuyardError, match="not that in gpuyard_container_checksums"):
        with_sums(replace(wanted, checksums={"p.deb": SUM}))


def test_a_rebuilt_file_brings_the_role_back(tmp_path):
    situation = Site(n1=A100).situation()

    def applied(content):
        (tmp_path / "p.deb").write_bytes(content)
        wanted = desired(["pyxis"], base=tmp_path, packages={"pyxis": ["p.deb"]})
        host = situation.hosts["n1"]
        hosts = {"n1": replace(host, settings=replace(host.settings, containers=vars(wanted)))}
        return hosts_to_prepare(replace(situation, hosts=hosts), Key(KEY, None))["n1"]

    assert applied(b"for 24.11") != applied(b"for Slurm 25.05")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"runtimes": ["docker"]}, "one or more of: enroot, pyxis, apptainer"),
        ({"packages": {"enrot": []}}, "nearest one is enroot"),
        ({"packages": {"enroot": ["/no/such.deb"]}}, "cannot read /no/such.deb"),
        ({"packages": {"enroot": ["--purge"]}}, 'found "--purge"'),
        ({"packages": {"enroot": ["slurmd-"]}}, 'found "slurmd-"'),
        ({"packages": {"enroot": ["ftp://h/e.deb"]}}, "has to be http"),
        ({"packages": {"enroot": ["https://me:planted@h/e.deb"]}}, "no user or password"),
        ({"checksums": {"e.deb": "abc"}}, "64 digits"),
        *(({"scratch": path}, "absolute path") for path in ("scratch", "/", "/a b", "/a/$(id)", "/a/../b", "/a\n")),
    ],
)
def test_bad_variables_are_named(given, words):
    with pytest.raises(GpuyardError, match=words) as error:
        desired(**{"runtimes": ["enroot"], **given})

    assert "planted" not in str(error.value)


def test_an_image_cannot_be_an_option_of_docker():
    with pytest.raises(GpuyardError, match="gpuyard_tcpx_plugin_image"):
        tcpx_images(validated({"gpuyard_tcpx_plugin_image": "--help"}))


def test_a_hosts_fault_stops_the_plan():
    site = Site(n1=A100, n2=A100)
    site["n1"].survey = site["n2"].survey = {"faults": ["the scratch is on nfs."]}

    with pytest.raises(GpuyardError, match=r"n\[1-2\]: the scratch is on nfs."):
        site.plan()


def test_pyxis_changes_none_of_slurms_files_and_restarts_nothing():
    site = running(n1=A100).run(gpuyard_container_runtimes=["pyxis"])

    assert site.steps == []


def test_a_configless_cluster_is_reconfigured_so_that_nodes_fetch_plugstack_conf():
    site = running(variables={"slurm_configless": True}, n1=A100)
    site.submit("n1")

    site.run(gpuyard_container_runtimes=["pyxis"])

    assert ([step.transition.slurmctld for step in site.steps], site.restarted) == (["reconfigure"], [])


def test_a_plugstack_conf_among_the_extra_files_gets_the_line_and_the_role_leaves_it():
    others = {"slurm_extra_files": {"plugstack.conf": "optional x11.so"}}

    site = running(variables={"gpuyard_container_runtimes": ["pyxis"], **others}, n1=A100)

    assert site["n1"].conf("plugstack.conf") == f"optional x11.so\ninclude {plugstack.DROP_IN}\n"
    assert desired(["pyxis"], others=others).plugstack is None


@pytest.mark.parametrize(
    ("version", "own"), [("24.11.5", "Prolog=/site/p.d/*"), ("23.11.4", f"{tcpx.CHAINED}Prolog=/site/p.d/*")]
)
def test_tcpx_keeps_the_sites_prolog_and_costs_no_restart(version, own):
    site = running(version, {"slurm_conf_extra": {"prolog": "/site/p.d/*"}, "slurm_health_check_interval": 0}, n1=A100)
    before = site["n1"].conf()
    site.submit("n1")

    site.run(gpuyard_tcpx=True)

    scripts = [line for line in site["n1"].conf().splitlines() if "prolog=" in line.lower() or "Epilog=" in line]
    assert sorted(scripts) == sorted([f"Prolog={tcpx.PROGRAM}", f"Epilog={tcpx.PROGRAM}", own])
    assert site.restarted == []
    assert site.run(gpuyard_tcpx=False)["n1"].conf() == before
