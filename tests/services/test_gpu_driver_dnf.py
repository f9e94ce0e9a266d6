"""The driver's steps with Debian's build of dnf and versionlock, against signed stand-in RPMs."""

import os

import pytest

from gpuyard.lab import host
from gpuyard.lab.images import ensure_image
from tests.support.driver_machine import MIRROR, booted, stand_in_mirror
from tests.support.driver_repository import NEW, PLAIN
from tests.support.engine import docker

pytestmark = pytest.mark.slow

FIRST, NEXT = "5.14.0-570.el9", "5.14.0-611.el9"
PREBUILT = f"kmod-nvidia-open-{PLAIN}-5.14.0-570"
# package REPOSITORY NAME VERSION-RELEASE MORE_TAGS [FILE TEXT]
PACKAGES = rf"""
package() {{
    printf "Name: $2\nVersion: ${{3%-*}}\nRelease: ${{3##*-}}\nSummary: s\nLicense: MIT\nAutoReqProv: no\n$4\n" > spec
    printf '%%description\n%%install\n' >> spec
    [ -z "$5" ] || echo "mkdir -p %{{buildroot}}${{5%/*}}; echo $6 > %{{buildroot}}$5" >> spec
    printf "%%files\n$5\n" >> spec
    rpmbuild --quiet -bb -D "_rpmdir /mirror/$1" -D '__os_install_post %{{nil}}' spec
}}
for each in base:{FIRST} later:{NEXT}; do
    from=${{each%:*}} version=${{each#*:}}; modules=/usr/lib/modules/$version.x86_64
    package $from kernel-core $version 'Provides: installonlypkg(kernel)' $modules/kernel/ext4
    package $from kernel $version "Requires: kernel-core = $version"
    package $from kernel-devel $version 'Provides: installonlypkg(kernel)' $modules/build/Makefile
    package $from kernel-devel-matched $version "Requires: kernel-devel = $version, kernel-core = $version"
done
for name in kmod python3-dnf-plugin-versionlock nvidia-container-toolkit; do package base $name 1-1; done
package epel dkms 1-1
package base site-tool 1-1 'Requires: nvidia-driver-cuda = {PLAIN}'
modules=/usr/lib/modules/{FIRST}.x86_64
package base {PREBUILT} {PLAIN}-1 '' $modules/kernel/nvidia {PLAIN}
for version in {PLAIN} {NEW}; do
    package rhel9/x86_64 nvidia-driver-cuda $version-1
    package rhel9/x86_64 nvidia-persistenced $version-1
    package rhel9/x86_64 kmod-nvidia-open-dkms $version-1 'Requires: dkms' $modules/updates/nvidia $version
done
package rhel9/x86_64 nvidia-container-toolkit 1-1
gpg --batch --passphrase '' --quick-generate-key Stand-in rsa2048 sign never
rpmsign -D '_gpg_name Stand-in' --addsign /mirror/rhel9/x86_64/*/*.rpm
for name in base later epel rhel9/x86_64; do createrepo_c /mirror/$name; done
dpkg -i /mirror/archive/kmod_*.deb
dpkg-deb -x /mirror/debian13/x86_64/nvidia-persistenced_{PLAIN}-1.deb /
printf 'ID=rocky\nID_LIKE=rhel\nVERSION_ID="9.6"\n' > /etc/os-release
mkdir -p /etc/yum.repos.d /etc/dnf/plugins; touch /etc/dnf/plugins/versionlock.list
printf '[main]\nenabled=1\nlocklist=/etc/dnf/plugins/versionlock.list\n' > /etc/dnf/plugins/versionlock.conf
printf '[main]\nbest=True\ngpgcheck=0\n' > /etc/dnf/dnf.conf
printf '[main]\nenabled=0\n' > /etc/dnf/plugins/local.conf
mkdir -p /etc/dnf/vars; echo 9 > /etc/dnf/vars/releasever
"""


@pytest.fixture
def machine(tmp_path):
    name = f"gpuyard-test-dnf-{os.urandom(4).hex()}"
    proxies = [f"--env={key}={value}" for key, value in host.proxies().items()]
    with stand_in_mirror() as mirror:
        docker("run", "--detach", f"--name={name}", "--network=host", ensure_image("debian13"), "sleep", "900")
        try:
            install = "apt-get install -y --no-install-recommends dnf dnf-plugins-core rpm createrepo-c gpg gpg-agent"
            docker("exec", *proxies, name, "sh", "-ec", f"apt-get update; {install}")
            docker("commit", name, name)
        finally:
            docker("rm", "--force", name)
        try:
            with booted(name, mirror, tmp_path) as made:
                made.sh(PACKAGES)
                made.key = made.sh("gpg --armor --export") + "\n"
                yield made
        finally:
            docker("rmi", name)


def offer(machine, name):
    machine.sh(f"printf '[{name}]\nname={name}\nbaseurl={MIRROR}/{name}\n' > /etc/yum.repos.d/{name}.repo")


def test_a_prebuilt_module_keeps_its_kernel_until_dkms_replaces_it(machine):
    offer(machine, "base")
    survey = machine.call("survey")
    assert survey["faults"] == [] and "install dkms, and then the driver" in survey["steps"][0]
    names = f"kernel kmod python3-dnf-plugin-versionlock nvidia-container-toolkit site-tool {PREBUILT}"
    machine.sh(f"dnf -y install {names} /mirror/rhel9/x86_64/*/nvidia-*-{PLAIN}-1.*; modprobe nvidia")
    machine.enter_service()

    assert machine.call("set_up")["changed"]

    assert not machine.call("survey")["driver_work"]
    offer(machine, "later")
    machine.sh("dnf -y upgrade")
    assert machine.sh("rpm -q kernel-core") == f"kernel-core-{FIRST}.x86_64"

    assert "needs the package dkms" in machine.call("preview_change", NEW)["faults"][0]
    offer(machine, "epel")
    before = machine.sh("rpm -qa | sort; cat /etc/dnf/plugins/versionlock.list")
    assert "dnf would remove site-tool" in machine.call("preview_change", NEW)["faults"][0]
    assert "dnf got no packages" in machine.call("preview_change", NEW, repository="http://127.0.0.2:8000")["faults"][0]
    assert machine.sh("rpm -qa | sort; cat /etc/dnf/plugins/versionlock.list") == before
    machine.sh("rpm --erase site-tool")
    installs, removes = machine.call("preview_change", NEW)["steps"]
    assert f"kernel-devel-matched {FIRST}" in installs and removes == f"remove {PREBUILT}."

    assert machine.call("change", NEW) == {"changed": True}

    machine.sh(f"dnf -y upgrade; rpm -q kernel-core-{NEXT} kernel-devel-{NEXT} nvidia-driver-cuda-{NEW}")
    machine.sh("dnf versionlock add kmod")
    machine.call("turn_off")
    assert machine.sh("dnf -q versionlock list") == "kmod-0:1-1.*"
