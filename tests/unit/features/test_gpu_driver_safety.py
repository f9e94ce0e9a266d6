"""Secure Boot, the kernel's hold, and which packages a change of driver may take."""

import os
import ssl
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver import (
    change,
    kernels,
    secure_boot,
    survey,
    transaction,
    vendors,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver.apt_source import without_holds
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver.state import State
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.gpu_driver.vendors import Desired
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import software
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from hypothesis import given
from hypothesis import strategies as st

from tests.support.registry import require_programs

VERSION = "580.95.05"
DESIRED = Desired("nvidia", VERSION)
SHIM = "605dab50-e046-4300-abb6-3dd810dd8b23"
ON = {"sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c": b"\x06\0\0\0\x01"}
LOCKDOWN, ENFORCE = "sys/kernel/security/lockdown", "sys/module/module/parameters/sig_enforce"
LIBRARIES = {"libnvidia-compute-580": f"{VERSION}-1", "nvidia-persistenced": f"{VERSION}-1", vendors.TOOLKIT: "1-1"}
PREBUILT = {**LIBRARIES, "linux-modules-nvidia-580-open-generic": "6.8.0-45.45"}
DKMS = {**LIBRARIES, "nvidia-dkms-580-open": f"{VERSION}-1"}


def lay(root, contents):
    for name, data in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """A key made as docs/admin/drivers.md says, and named in DKMS's settings."""
    require_programs(["openssl"])
    make = "openssl req -new -x509 -nodes -days 36500 -subj /CN=DKMS -addext extendedKeyUsage=codeSigning"
    make += " -newkey rsa:2048 -outform DER -keyout 6.8.key -out mok.pub"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    settings = f'mok_signing_key="{tmp_path}/$kernelver.key"\necho noise\nmok_certificate={tmp_path}/mok.pub\n'
    lay(tmp_path, {"framework.conf": b"mok_certificate=/older", "framework.conf.d/site.conf": settings.encode()})
    monkeypatch.setattr(secure_boot, "DKMS_SETTINGS", tmp_path)
    return (tmp_path / "mok.pub").read_bytes()


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ({}, ""),
        (ON, "Secure Boot"),
        (dict.fromkeys(ON, b"\x06\0\0\0\0"), ""),
        ({**ON, LOCKDOWN: b"none [integrity] confidentiality"}, "Secure Boot"),
        ({**ON, LOCKDOWN: b"[none] integrity confidentiality", ENFORCE: b"N\n"}, ""),
        ({**ON, LOCKDOWN: b"[none] integrity confidentiality", ENFORCE: b"Y\n"}, "Secure Boot"),
        ({**ON, f"sys/firmware/efi/efivars/MokSBStateRT-{SHIM}": b"\x06\0\0\0\x01"}, ""),
        ({LOCKDOWN: b"none integrity [confidentiality]"}, "the kernel's lockdown"),
        ({ENFORCE: b"Y\n"}, "module.sig_enforce"),
    ],
)
def test_what_demands_signed_modules(tmp_path, found, cause):
    assert secure_boot.enforcer(lay(tmp_path, found)) == cause


@pytest.mark.parametrize(
    "where",
    [
        "mok-variables/MokListRT",
        f"efivars/MokListRT1-{SHIM}",
        "efivars/db-d719b2cb-3d3a-4596-a3bc-dad00e67656f",
    ],
)
def test_dkms_key_has_to_be_enrolled(tmp_path, certificate, where):
    def obstacle(contents):
        return secure_boot.obstacle(lay(tmp_path, contents), "ubuntu 24.04", "6.8", builds=True)

    waiting = {f"sys/firmware/efi/efivars/{name}-{SHIM}": certificate for name in ("MokNew", "MokListXRT")}
    assert f"mokutil --import {tmp_path}/mok.pub" in obstacle({**ON, **waiting})
    assert obstacle({f"sys/firmware/efi/{where}": b"header" + certificate + b"another"}) == ""
    assert obstacle({"mok.pub": ssl.DER_cert_to_PEM_cert(certificate).encode()}) == ""
    assert "built into the kernel" in obstacle({**dict.fromkeys(ON, b""), ENFORCE: b"Y"})


def test_a_key_that_the_kernel_lists_is_trusted(tmp_path, certificate):
    show = "openssl x509 -inform DER -in mok.pub -noout -ext subjectKeyIdentifier"
    key_id = subprocess.check_output(show.split(), cwd=tmp_path).split()[-1].replace(b":", b"").lower()
    lay(tmp_path, {ENFORCE: b"Y", "proc/keys": b"1 I------ 1 perm 1f010000 0 0 asymmetri DKMS: " + key_id})

    assert secure_boot.obstacle(tmp_path, "el 9", "6.8", builds=True) == ""


def test_the_private_key_is_needed_only_to_build(tmp_path, certificate):
    lay(tmp_path, {**ON, "sys/firmware/efi/mok-variables/MokListRT": certificate})

    assert "no signing key yet" in secure_boot.obstacle(tmp_path, "el 9", "6.9", builds=True)
    assert secure_boot.obstacle(tmp_path, "el 9", "6.9", builds=False) == ""


def test_each_system_has_its_own_default_key(tmp_path, monkeypatch):
    monkeypatch.setattr(secure_boot, "DKMS_SETTINGS", tmp_path)

    assert secure_boot.signing_files("ubuntu 22.04", "")[1] == "/var/lib/shim-signed/mok/MOK.der"
    assert secure_boot.signing_files("debian 13", "")[1] == "/var/lib/dkms/mok.pub"


@pytest.mark.parametrize(
    ("found", "held"),
    [
        ({"packages": PREBUILT}, True),
        ({"packages": {"kmod-nvidia-580.95.05-5.14.0-570.12.1": f"3:{VERSION}-3.el9_6"}}, True),
        ({"packages": DKMS}, False),
        ({"packages": DKMS, "missing_headers": ["linux-headers-generic"]}, True),
        ({"packages": {"amdgpu-dkms": "1:6"}, "missing_headers": ["linux-headers-generic"]}, True),
        ({"packages": LIBRARIES}, False),
    ],
)
def test_the_kernel_is_held_where_a_new_one_would_get_no_module(found, held):
    assert ("kernel" in State(DESIRED, cards=1, kernel_packages=["kernel"], **found).to_hold) == held


def test_the_packages_that_bring_new_kernels():
    brings = "linux-headers-nvidia-hwe-24.04 linux-image-nvidia-hwe-24.04 linux-modules-nvidia-fs-nvidia-hwe-24.04"
    others = "linux-firmware linux-libc-dev linux-image-6.8.0-45-generic linux-headers-6.8.0-45-generic nvidia-generic"
    assert kernels.apt_metapackages([*brings.split(), *others.split()]) == brings.split()
    assert kernels.apt_metapackages(["linux-image-generic", *others.split()]) == ["linux-image-generic"]
    brings = "kernel kernel-64k-core kernel-core kernel-devel-matched kernel-modules-core"
    assert kernels.el_packages([*brings.split(), "kernel-headers", "kernel-tools"]) == brings.split()
    assert kernels.el_headers("5.14.0-570.el9.aarch64+64k") == "kernel-64k-devel-5.14.0-570.el9.aarch64"


@pytest.mark.parametrize(
    "name", ["linux-modules-nvidia-fs-6.8.0-1008-nvidia", "nvidia-fs", "nvidia-fs-dkms", "kmod-nvidia-fs", "nvidia-gds"]
)
def test_gpudirect_storage_is_no_part_of_the_driver(name):
    assert vendors.driver_packages("nvidia", {name: f"{VERSION}-1"}) == {}


def test_only_a_driver_that_is_replaced_may_go():
    right = State(DESIRED, cards=1, packages={**PREBUILT, "nvidia-fabricmanager-570": "570.1-1"}, switches="nvswitch")

    assert change.replaceable(right) == ["nvidia-fabricmanager-570"]
    assert change.change_for(right, "ubuntu 24.04", {"nvidia-fabricmanager": [VERSION]}, ["headers"]).wanted == {
        "nvidia-fabricmanager": VERSION
    }
    other = replace(right, desired=replace(DESIRED, version="590.48.01"))
    assert set(change.replaceable(other)) == right.packages.keys() - {vendors.TOOLKIT}


@pytest.mark.parametrize("system", ["el 8", "el 10", "ubuntu 26.04"])
@pytest.mark.parametrize("packages", [{}, DKMS])
def test_an_unknown_system_is_refused_in_the_preflight(monkeypatch, system, packages):
    monkeypatch.setattr(software, "system", lambda: ("el", system))
    monkeypatch.setattr(
        survey, "read_state", lambda desired: State(desired, cards=1, packages=packages, in_service=True)
    )

    (fault,) = survey.with_driver(Survey("n1"), vars(DESIRED), False).faults

    assert f"no packages are known for {system} on {os.uname().machine}" in fault


@pytest.mark.parametrize("nouveau", [False, True])
def test_the_plan_says_when_a_first_driver_needs_a_reboot(monkeypatch, nouveau):
    monkeypatch.setattr(software, "system", lambda: ("debian", "debian 13"))
    monkeypatch.setattr(survey, "read_state", lambda desired: State(desired, cards=1, nouveau=nouveau))
    monkeypatch.setattr(transaction, "preview", lambda *_: ["install it."])

    steps = survey.with_driver(Survey("n1"), vars(DESIRED), False).steps

    assert [step.split()[0] for step in steps] == ["install", *["reboot,"] * nouveau]


def test_site_yml_asks_no_repository_for_a_change_that_it_leaves_to_the_roll(monkeypatch, tmp_path):
    desired = replace(DESIRED, version="590.48.01", root=str(tmp_path))
    pending = State(desired, cards=1, packages=DKMS, held=frozenset(DKMS), loaded=VERSION)
    monkeypatch.setattr(software, "system", lambda: ("debian", "debian 13"))
    monkeypatch.setattr(survey, "read_state", lambda desired: pending)
    monkeypatch.setattr(survey, "manager", lambda: pytest.fail("the package manager was asked"))

    found = survey.with_driver(Survey("n1"), vars(desired), False)

    assert found.driver_pending and (found.faults, found.steps, found.driver_work) == ([], [], False)


NAMES = st.from_regex(r"[a-z][a-z0-9.+-]{1,8}", fullmatch=True)


@given(st.dictionaries(NAMES, st.booleans(), max_size=5))
def test_only_the_named_holds_are_lifted_for_a_simulation(lifted):
    def status(is_held):
        return "\n\n".join(f"Package: {n}\nStatus: {'hold' if is_held(n) else 'install'} ok installed" for n in lifted)

    names = [name for name in lifted if lifted[name]]
    assert without_holds(status(lambda name: True), names) == status(lambda name: name not in names)
