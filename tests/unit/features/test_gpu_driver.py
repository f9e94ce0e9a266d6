import base64
import hashlib
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver import (
    apt,
    holds,
    keys,
    running,
    steps,
    vendors,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver.apt_source import parse_index
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver.state import (
    State,
    read_state,
    switches_among,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver.vendors import Desired
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.packages.apt import no_daemons
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import gpu_driver
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preflight import warnings_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preparation import Key, hosts_to_prepare
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card
from tests.unit.cluster.machines import machine
from tests.unit.cluster.site import KEY, Site

NODE = Place("gpu1", ["compute"])
OLD, NEW = "570.172.08", "580.95.05"
DESIRED = Desired("nvidia", NEW)
AMD = Desired("amd", "30.20.1")
AMDGPU = {"amdgpu-dkms": "1:6.16.6.30200100-2255209"}


def packages(version, *more):
    names = ("nvidia-kernel-open-dkms", "nvidia-driver-cuda", "nvidia-persistenced", *more)
    return {**dict.fromkeys(names, f"{version}-1"), vendors.TOOLKIT: "1.18.0-1"}


def armoured(data):
    text = base64.encodebytes(data).decode()
    return f"-----BEGIN PGP PUBLIC KEY BLOCK-----\nVersion: 2\n\n{text}=AAAA\n-----END PGP PUBLIC KEY BLOCK-----\n"


def test_only_compute_nodes_with_the_variable_get_a_driver():
    on = validated({"gpuyard_driver": f"nvidia-proprietary-{NEW}"})

    assert Desired(**gpu_driver.for_host(on, NODE)) == replace(DESIRED, open_modules=False)
    assert gpu_driver.for_host(on, Place("head", ["controller"])) is None
    assert gpu_driver.for_host(validated({}), NODE) is None


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"gpuyard_driver": "nvidia-580"}, "a whole version"),
        ({"gpuyard_driver": "latest"}, "a whole version"),
        ({"gpuyard_driver": "nvidia-535.183.01"}, "older than 570"),
        ({"gpuyard_driver_repository": "http://me:secret@127.0.0.1/x"}, "no login"),
        ({"gpuyard_driver_repository": "http://127.0.0.1/a b"}, "http or https address"),
        ({"gpuyard_driver_key": "/etc/key.asc"}, "text of a public key"),
    ],
)
def test_bad_variables_are_refused(variables, words):
    with pytest.raises(GpuyardError, match=words) as caught:
        gpu_driver.for_host(validated({"gpuyard_driver": f"nvidia-{NEW}", **variables}), NODE)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("found", "awaited", "pending"),
    [
        ({}, True, ""),
        ({"in_service": True}, True, ""),
        ({"packages": packages(OLD)}, True, ""),
        ({"packages": packages(NEW), "nouveau": True}, True, ""),
        ({"packages": packages(NEW), "loaded": NEW, "in_service": True}, False, ""),
        ({"packages": packages(OLD), "loaded": OLD}, False, f"{OLD} is installed, {NEW} is wanted"),
        ({"packages": packages(OLD), "in_service": True}, False, f"{OLD} is installed"),
        ({"packages": packages(NEW), "loaded": OLD}, False, "until a reboot"),
        ({"packages": packages(NEW), "loaded": NEW, "reboot_owed": True}, False, "until a reboot"),
        ({"packages": packages(NEW), "loaded": NEW, "switches": "nvswitch"}, False, "Fabric Manager"),
        ({"packages": packages(NEW, "nvidia-fabricmanager"), "loaded": NEW, "switches": "nvlink5"}, False, "nvlsm"),
        (
            {"packages": packages(NEW), "loaded": NEW, "desired": replace(DESIRED, open_modules=False)},
            False,
            "proprietary",
        ),
        ({"foreign": "a runfile"}, False, ""),
        ({"simulated": True}, False, ""),
        ({"cards": 0}, False, ""),
        ({"desired": AMD, "loaded": ""}, True, ""),
        ({"desired": AMD, "loaded": "", "in_service": True}, False, "no amdgpu-dkms is installed"),
        ({"desired": AMD, "loaded": "6.16.6", "packages": AMDGPU}, False, "amdgpu-dkms 1:6.16.6"),
        ({"desired": AMD, "loaded": "6.16.6", "packages": AMDGPU, "amd_release": "30.20.1"}, False, ""),
    ],
)
def test_a_driver_that_may_be_in_use_is_only_reported(found, awaited, pending, monkeypatch, tmp_path):
    state = State(**{"desired": DESIRED, "cards": 8, **found})

    assert state.awaited == awaited
    assert pending in state.pending
    assert bool(state.pending) == bool(pending)
    if not awaited:
        calls = []
        monkeypatch.setattr(steps, "read_state", lambda desired: state)
        monkeypatch.setattr(steps, "_mark", lambda state: None)
        monkeypatch.setattr(steps, "manager", apt.Apt)
        monkeypatch.setattr(apt, "must", calls.append)
        monkeypatch.setattr(apt, "_packages", list)
        monkeypatch.setattr(apt, "NO_KERNELS", tmp_path / "pin")
        monkeypatch.setattr(holds, "RECORD", tmp_path / "holds")
        assert not steps.set_up(state.desired, check_mode=False)["reboot"]
        assert calls == ([["apt-mark", "hold", *sorted(state.packages)]] if state.packages else [])


def test_a_missing_fabric_manager_drains_no_node_before_the_roll_out():
    state = State(DESIRED, cards=8, switches="nvswitch", packages=packages(OLD))

    assert not state.needs_mark
    assert replace(state, packages=packages(OLD, "nvidia-fabricmanager-570")).needs_mark


def test_simulated_gpus_are_passed_over(tmp_path):
    (tmp_path / "SIMULATED").touch()
    state = read_state(replace(DESIRED, root=str(tmp_path)))

    assert ("simulated" in state.note, state.awaited, state.pending) == (True, False, "")


@pytest.mark.parametrize(
    ("system", "version", "names"),
    [
        ("debian 12", OLD, "nvidia-kernel-open-dkms nvidia-driver-cuda nvidia-persistenced nvidia-fabricmanager-570"),
        ("el 9", OLD, "kmod-nvidia-open-dkms nvidia-driver-cuda nvidia-persistenced nvidia-fabric-manager"),
        ("el 9", NEW, "kmod-nvidia-open-dkms nvidia-driver-cuda nvidia-persistenced nvidia-fabricmanager"),
        ("ubuntu 24.04", NEW, "nvidia-dkms-580-open libnvidia-compute-580 nvidia-persistenced nvidia-fabricmanager"),
        ("ubuntu 24.04", "590.48.01", "nvidia-dkms-open libnvidia-compute nvidia-persistenced nvidia-fabricmanager"),
    ],
)
def test_each_package_is_found_under_the_name_of_its_branch(system, version, names):
    offered = {name: [f"3:{version}-2", f"3:{version}-10", "3:595.1.01-1"] for name in names.split()}
    offered.setdefault("nvidia-fabricmanager", ["595.1.01-1"])
    desired = Desired("nvidia", version)

    assert vendors.choose(desired, system, "nvswitch", offered) == {
        **dict.fromkeys(names.split(), f"3:{version}-10"),
        vendors.TOOLKIT: "",
    }
    del offered[names.split()[-1]]
    with pytest.raises(GpuyardError, match="has no nvidia-fabricmanager"):
        vendors.choose(desired, system, "nvswitch", offered)


def test_a_mirror_has_the_vendors_folders():
    mirror = {"repository": "http://127.0.0.1/m/"}

    assert vendors.repository_of(replace(DESIRED, **mirror), "el 9", "9.6", "aarch64").url.endswith("/m/rhel9/sbsa")
    amd = vendors.repository_of(replace(AMD, **mirror), "el 9", "9.6", "x86_64")
    assert amd.url == "http://127.0.0.1/m/amdgpu/30.20.1/el/9.6/main/x86_64"
    with pytest.raises(GpuyardError, match="no packages are known for el 8"):
        vendors.repository_of(DESIRED, "el 8", "8.10", "x86_64")


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"vendor": "0x10de", "class": "0x068000"}, "nvswitch"),
        ({"vendor": "0x15b3", "class": "0x020700", "vpd": "\0SMDL=SW_MNG\0"}, "nvlink5"),
        ({"vendor": "0x15b3", "class": "0x020700", "vpd": "ConnectX-7"}, "none"),
        ({"vendor": "0x10de", "class": "0x030200"}, "none"),
    ],
)
def test_switches_are_found_in_sysfs(tmp_path, files, kind):
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert switches_among([tmp_path]) == kind


@pytest.mark.parametrize(
    ("marked", "version", "unit", "faults"),
    [
        (True, NEW, "active", []),
        (True, NEW, "activating", []),
        (True, NEW, "", []),
        (True, NEW, "failed", ["Fabric Manager is not running"]),
        (True, OLD, "active", [f"Fabric Manager is {OLD}, but the driver is {NEW}"]),
        (False, OLD, "failed", []),
    ],
)
def test_the_health_check_asks_for_fabric_manager(tmp_path, monkeypatch, marked, version, unit, faults):
    for name, says in (("nv-fabricmanager", f"Fabric Manager version is : {version}"), ("systemctl", unit)):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "sys/module/nvidia").mkdir(parents=True)
    (tmp_path / "sys/module/nvidia/version").write_text(NEW + "\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(running, "FABRIC_MANAGER_MARK", tmp_path / ("sys" if marked else "absent"))

    assert running.fabric_manager_faults(tmp_path) == faults


def test_a_key_is_trusted_only_with_no_other_beside_it(tmp_path):
    ours, other = b"\x99\x00\x03\x04ab", b"\xc6\x03\x04cd"
    fingerprint = hashlib.sha1(ours).hexdigest().upper()
    path = tmp_path / "key"
    repository = vendors.Repository("", "", path.as_uri(), fingerprint)

    path.write_text("before\n" + armoured(ours + b"\xb9\x00\x01s"))
    assert keys.fetch(repository).startswith("-----BEGIN")
    for text in (armoured(ours + other), armoured(ours) + armoured(other), armoured(ours + other[:-1]), "<html>"):
        path.write_text(text)
        with pytest.raises(GpuyardError, match=f"the vendor's key is {fingerprint}"):
            keys.fetch(repository)


@given(st.binary(max_size=40), st.text(max_size=40))
def test_the_readers_take_anything(data, text):
    assert all(len(each) == 40 for each in keys.fingerprints(armoured(data) + text))
    assert parse_index(f"Package: a\nVersion: 1\n\n{text}")["a"][0] == "1"


def test_the_sites_file_comes_back_after_a_killed_run(tmp_path):
    path = tmp_path / "policy-rc.d"
    path.write_text("the site's")
    killed = no_daemons(path)
    killed.__enter__()

    with no_daemons(path):
        assert path.read_text().startswith("#!/bin/sh")

    assert [each.read_text() for each in tmp_path.iterdir()] == ["the site's"]


def test_a_bare_machine_passes_the_preflight_only_while_its_driver_is_awaited():
    site, key = Site(n1=machine(Card("a100", state="driverless"))), Key(KEY, "head")
    with pytest.raises(GpuyardError, match="has no driver"):
        site.plan()

    site["n1"].survey = {"driver_vendor": "nvidia", "driver_awaited": True, "driver_work": True}
    site.plan()
    applied = hosts_to_prepare(site.situation(), key)["n1"]
    site["n1"].survey["applied"] = applied
    assert "n1" in hosts_to_prepare(site.situation(), key)

    # The same run goes on with the node only if the driver's coming leaves its applied state valid.
    site["n1"].machine, site["n1"].survey = machine("a100"), {"driver_vendor": "nvidia", "applied": applied}
    assert "n1" not in hosts_to_prepare(site.situation(), key)
    assert len(site.plan().goal.nodes["n1"].gpus()) == 1


def test_a_pending_change_is_named_once_with_its_playbook():
    site = Site(n1=machine("a100"), n2=machine("a100"))
    site["n1"].survey = site["n2"].survey = {"driver_pending": "nvlsm is wanted"}

    (warning,) = warnings_of(site.situation())

    assert warning.startswith("n[1-2]: a driver change is pending (nvlsm is wanted)")
    assert "gpuyard.cluster.driver" in warning
