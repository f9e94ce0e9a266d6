"""What keeps a node's GPUs through a new kernel and a change of driver, with the real apt and stand-in packages."""

import json

import pytest

from gpuyard.lab.images import ensure_image
from tests.support.driver_machine import MIRROR, booted, stand_in_mirror
from tests.support.driver_repository import NEW, NEXT_KERNEL, PLAIN, PREBUILT, UBUNTU_KERNEL

EFIVARS = "/hw/sys/firmware/efi/efivars"
MOK = "/var/lib/shim-signed/mok/MOK"
LIBRARIES = "libnvidia-compute-580-server nvidia-compute-utils-580-server"
TOOLKIT = "/mirror/ubuntu2404/x86_64/*container*.deb"
STORAGE = {"linux-modules-nvidia-fs-generic", f"linux-modules-nvidia-fs-{UBUNTU_KERNEL}"}
ROLL = """
- hosts: node
  gather_facts: false
  vars: {_rolling_reboot_driver: true}
  tasks:
    - gpuyard.cluster._inspect:
      register: _gpuyard_host
    - gpuyard.cluster._rolling_reboot: {step: identify}
      register: own
    - copy: {content: "{{ own | to_json }}", dest: "{{ inventory_dir }}/own.json"}
      delegate_to: localhost
"""


@pytest.fixture(scope="module")
def mirror():
    with stand_in_mirror() as made:
        yield made


@pytest.fixture
def bare(mirror, tmp_path):
    with booted(ensure_image("debian13"), mirror, tmp_path) as machine:
        machine.sh("""printf 'ID=ubuntu\nVERSION_ID="24.04"\n' > /etc/os-release
            rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*
            cp /mirror/debian13/x86_64/8793F200.pub /etc/apt/keyrings/site.asc""")
        offer(machine, "archive")
        yield machine


@pytest.fixture
def prebuilt(bare):
    """A node in service, with Canonical's signed module and GPUDirect Storage."""
    names = f"kmod linux-generic {PREBUILT}-generic linux-modules-nvidia-fs-generic openssh-stand-in {LIBRARIES}"
    bare.sh(f"apt-get install -y {names} {TOOLKIT}; modprobe nvidia")
    bare.enter_service()
    return bare


def offer(machine, pocket):
    entry = f"deb [signed-by=/etc/apt/keyrings/site.asc] {MIRROR}/{pocket}/ /"
    machine.sh(f"echo '{entry}' >> /etc/apt/sources.list; apt-get update")


def next_boot(machine):
    """The newest kernel, and the version of its module."""
    kernel = machine.sh("ls -d /lib/modules/*/kernel | cut -d/ -f4 | sort -V | tail -1")
    return kernel, machine.sh(f"modinfo -k {kernel} -F version nvidia || true")


def held(machine):
    return set(machine.sh("apt-mark showhold").split())


def everything(machine):
    places = "/etc/apt /etc/mod* /var/lib/apt/lists /var/lib/dpkg/status /var/lib/gpuyard /var/tmp"
    return machine.sh(f"find {places} -type f 2>/dev/null | sort | xargs sha256sum")


def test_a_prebuilt_module_keeps_its_kernel_until_the_part_is_turned_off(prebuilt):
    prebuilt.sh("apt-mark hold linux-headers-generic nvidia-container-toolkit")
    admins = held(prebuilt)
    (step,) = prebuilt.call("survey")["steps"]
    assert step.startswith("hold ") and "linux-image-generic" in step and "linux-headers-generic" not in step

    prebuilt.call("set_up")

    survey = prebuilt.call("survey")
    assert (survey["driver_work"], survey["driver_pending"]) == (False, "")
    assert "the kernel is held, since the driver's module is prebuilt" in survey["warnings"][0]
    offer(prebuilt, "updates")
    prebuilt.sh(f"""apt-get -y --with-new-pkgs upgrade; apt-get -y dist-upgrade; dpkg -s linux-generic
        if apt-get -y install linux-modules-nvidia-fs-{NEXT_KERNEL}; then exit 1; fi
        dpkg -s openssh-stand-in | grep 'Version: 6.8.0-50'""")
    assert next_boot(prebuilt) == (UBUNTU_KERNEL, PLAIN)

    prebuilt.play(None, step="off")

    assert held(prebuilt) == admins
    prebuilt.sh("apt-mark unhold linux-headers-generic; apt-get -y dist-upgrade")
    assert next_boot(prebuilt) == (NEXT_KERNEL, PLAIN)


def test_a_kernel_without_the_module_is_not_booted(prebuilt):
    # What a host with a held module and a free kernel comes to.
    prebuilt.sh(f"apt-mark hold {PREBUILT}-generic")
    offer(prebuilt, "updates")
    prebuilt.sh("apt-get -y dist-upgrade")
    assert next_boot(prebuilt) == (NEXT_KERNEL, "")

    assert f"{NEXT_KERNEL}, which boots next, has no module" in prebuilt.call("survey")["driver_pending"]
    assert "would come back without GPUs" in prebuilt.call("preview_reboot")["faults"][0]

    prebuilt.call("set_up")
    assert "The kernel stays held" in prebuilt.call("turn_off")["left"]
    assert "linux-image-generic" in held(prebuilt)

    assert prebuilt.call("change") == {"changed": True}
    assert next_boot(prebuilt) == (NEXT_KERNEL, PLAIN)
    assert prebuilt.call("preview_reboot") == {}


def test_dkms_keeps_the_kernel_only_while_later_headers_would_not_come(bare):
    bare.sh("apt-get install -y linux-image-generic")
    assert bare.call("set_up")["changed"]
    bare.enter_service()
    bare.sh("dpkg --remove linux-headers-generic")
    assert "linux-headers-generic is wanted" in bare.call("survey")["driver_pending"]
    bare.call("set_up")
    offer(bare, "updates")
    bare.sh("apt-get -y dist-upgrade")
    assert next_boot(bare) == (UBUNTU_KERNEL, PLAIN)

    assert bare.call("change") == {"changed": True}

    bare.sh("apt-get -y dist-upgrade")
    assert next_boot(bare) == (NEXT_KERNEL, PLAIN)


def test_a_change_names_its_packages_and_takes_only_the_old_drivers(prebuilt):
    prebuilt.call("set_up")
    prebuilt.sh("apt-get install -y nvidia-fs-dkms")
    before = everything(prebuilt)
    assert "apt would remove nvidia-fs-dkms" in prebuilt.call("preview_change", NEW)["faults"][0]
    assert "apt would remove nvidia-fs-dkms" in prebuilt.call("change", NEW)["error"]
    assert everything(prebuilt) == before
    prebuilt.sh("dpkg --remove nvidia-fs-dkms")
    before, old = everything(prebuilt), prebuilt.packages()

    (prebuilt.folder / "play.yml").write_text(ROLL)
    prebuilt.play(f"nvidia-{NEW}")

    installs, removes = json.loads((prebuilt.folder / "own.json").read_text())["steps"]
    assert everything(prebuilt) == before
    assert prebuilt.call("change", NEW) == {"changed": True}
    new = prebuilt.packages()
    assert removes == f"remove {', '.join(sorted(old.keys() - new.keys()))}."
    assert all(f"{name} {new[name][1]}" in installs for name in new.keys() - old.keys())
    assert new.keys() >= STORAGE and next_boot(prebuilt) == (UBUNTU_KERNEL, NEW)
    assert not any(name.startswith("linux-") for name in held(prebuilt))


def test_secure_boot_stops_a_change_until_dkms_has_an_enrolled_key(prebuilt):
    prebuilt.sh(rf"""mkdir -p {EFIVARS} /var/lib/shim-signed/mok
        printf '\6\0\0\0\1' > {EFIVARS}/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c
        dpkg --remove nvidia-container-toolkit""")
    # A missing tool is no reason to give up the signed module.
    assert prebuilt.call("preview_change") == {"steps": ["install nvidia-container-toolkit 1.18.0-1."]}
    assert prebuilt.call("change") == {"changed": True}
    before = everything(prebuilt)

    assert "Secure Boot is on and DKMS has no signing key" in prebuilt.call("preview_change", NEW)["faults"][0]
    prebuilt.sh(f"echo key > {MOK}.priv; echo certificate > {MOK}.der")
    assert f"mokutil --import {MOK}.der" in prebuilt.call("survey", NEW)["warnings"][0]
    assert f"mokutil --import {MOK}.der" in prebuilt.call("change", NEW)["error"]
    assert everything(prebuilt) == before

    prebuilt.sh(f"cp {MOK}.der {EFIVARS}/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23")
    assert prebuilt.call("change", NEW) == {"changed": True}


def test_the_preflight_names_a_first_driver_or_what_stops_it(bare):
    bare.sh("apt-get install -y linux-generic")
    before = everything(bare)

    def fault(**desired):
        (found,) = bare.call("survey", **desired)["faults"]
        return found

    (step,) = bare.call("survey")["steps"]
    assert step.startswith("install dkms 3.2-1, ") and f"nvidia-dkms-580-open {PLAIN}-0ubuntu1" in step
    closed = "http://127.0.0.2:8000"
    assert f"apt got no packages from {closed}" in fault(repository=closed)
    assert f"cannot fetch {closed}" in fault(repository=closed, key="")
    bare.sh("mkdir -p /hw/sys/kernel/security; echo 'none [integrity]' > /hw/sys/kernel/security/lockdown")
    assert "the driver's module would not load" in fault()
    bare.sh("rm /hw/sys/kernel/security/lockdown; sed -i s/24.04/26.04/ /etc/os-release")
    assert "no packages are known for ubuntu 26.04" in fault()
    assert everything(bare) == before

    # The system's own server goes away, and the kernel's headers would have to come from it.
    bare.sh("""sed -i s/26.04/24.04/ /etc/os-release; apt-get remove -y 'linux-headers-*'
        sed -i s/127.0.0.1/127.0.0.2/ /etc/apt/sources.list
        cd /var/lib/apt/lists; for name in *8000*; do mv $name $(echo $name | sed s/127.0.0.1/127.0.0.2/); done""")
    assert f"a package server does not answer ({closed}" in fault()
