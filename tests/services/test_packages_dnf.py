"""The real dnf and rpm never replace a site's software. They are Debian's builds, on a host that says it is EL9."""

import shlex

import pytest

from gpuyard.lab import host as this_machine
from gpuyard.lab.images import ensure_image
from tests.support.engine import require_engine
from tests.support.package_hosts import DEAD, MIRROR, host_of, image_from, rpm

EPELS, OWN, NEW = "22.05.9-1.el9", "24.11.5-1.el9", "25.05.1-1.el9"


def slurm(version, folder, suffix=""):
    client = rpm(f"slurm{suffix}", version, "/usr/bin/sinfo", folder=folder)
    needs = f"slurm{suffix} = {version}"
    return client + rpm(f"slurm-slurmctld{suffix}", version, "/usr/sbin/slurmctld", folder=folder, Requires=needs)


def repository(name, url):
    return f"printf '[{name}]\\nname={name}\\nbaseurl={url}\\ngpgcheck=0\\n' > /etc/yum.repos.d/{name}.repo\n"


def as_el9(host):
    proxies = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in this_machine.proxies().items())
    host.sh(f"{proxies}apt-get update; apt-get install -y --no-install-recommends dnf rpm createrepo-c")
    host.sh(
        "mkdir -p /etc/yum.repos.d /etc/dnf/vars; echo 9 > /etc/dnf/vars/releasever\n"
        + "printf 'ID=rocky\\nID_LIKE=rhel\\nVERSION_ID=9.5\\n' > /etc/os-release\n"
        + "printf '[main]\\nbest=True\\nskip_if_unavailable=False\\n' > /etc/dnf/dnf.conf\n"
        + rpm("munge", "0.5-1", "/usr/sbin/munged", folder="/repo/base")
        + rpm("logrotate", "1-1", "/usr/sbin/logrotate", folder="/repo/base")
        + rpm("epel-release", "9-1", folder="/repo/base")
        + slurm(EPELS, "/repo/epel")
        + slurm(OWN, "/repo/own")
        + slurm(NEW, "/repo/new")
        + slurm(OWN, "/repo/ohpc", "-ohpc")
        + "for folder in /repo/*; do createrepo_c --quiet $folder; done\n"
        + repository("base", f"{MIRROR}/base")
    )


@pytest.fixture(scope="module")
def image():
    require_engine()
    with image_from(ensure_image("debian13"), as_el9, "host") as name:
        yield name


@pytest.fixture
def host(image):
    with host_of(image) as host:
        yield host


def test_epel_is_added_only_where_no_repository_has_slurm(host):
    assert "Slurm 22.05 (slurm) from EPEL" in host.call("inspect", ["login"])["steps"][0]
    # The stand-in for epel-release brings no repository.
    assert "cannot install" in host.call("install", ["login"])["error"]
    assert list(host.packages()) == ["epel-release"]

    host.sh("rpm --erase epel-release\n" + repository("own", f"{MIRROR}/own"))
    assert host.call("install", ["login"])["changed"]
    assert host.packages() == {"munge": "0.5-1", "slurm": OWN}


def test_a_missing_piece_is_of_the_installed_build_or_is_refused(host):
    host.sh(f"rpm --install /repo/own/*/slurm-{OWN}.*\n" + repository("new", f"{MIRROR}/new"))
    assert f"would change the installed Slurm {OWN} (from the package slurm) to {NEW}" in host.refusal(["controller"])

    host.sh(repository("own", f"{MIRROR}/own"))
    assert host.call("install", ["controller"])["changed"]
    assert host.packages() == {"munge": "0.5-1", "logrotate": "1-1", "slurm": OWN, "slurm-slurmctld": OWN}


def test_openhpcs_slurm_gets_openhpcs_packages_although_one_repository_is_dead(host):
    sources = {"ohpc": f"{MIRROR}/ohpc", "epel": f"{MIRROR}/epel", "gone": DEAD["dropped"]}
    host.sh(f"rpm --install /repo/ohpc/*/slurm-ohpc-{OWN}.*\n" + "".join(repository(*each) for each in sources.items()))

    assert host.call("install", ["controller"])["changed"]

    assert sorted(host.packages()) == ["logrotate", "munge", "slurm-ohpc", "slurm-slurmctld-ohpc"]


def test_a_package_that_makes_another_obsolete_is_refused(host):
    host.sh(rpm("old", "1-1", folder="/tmp") + rpm("newer", "1-1", folder="/repo/base", Obsoletes="old"))
    host.sh("rpm --install /tmp/noarch/*; rm -r /repo/base/repodata; createrepo_c --quiet /repo/base")

    assert "would remove old." in host.refusal([], {"munge": ["munge", "newer"]})


def test_a_dead_server_is_named(host):
    host.sh(repository("base", DEAD["refused"]))

    assert "a package server does not answer (base: Connection refused)" in host.call("install", ["login"])["error"]


def test_a_runtimes_file_is_installed_again_when_it_is_rebuilt_under_the_same_version(host):
    for program in ("/usr/bin/first", "/usr/bin/second"):
        host.sh(rpm("pyxis", "0.24-1", program, folder="/tmp"))
        assert not host.install_runtime("/tmp/noarch/pyxis-0.24-1.noarch.rpm")

        assert host.sh("rpm --query --list pyxis | grep /bin/") == program
