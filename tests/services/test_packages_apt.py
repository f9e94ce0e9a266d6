"""The real apt and dpkg never replace a site's software. The installed Slurm is Debian's real one, or made of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuyard.lab.images import ensure_image
from tests.support.engine import require_engine
from tests.support.package_hosts import DEAD, MIRROR, deb, host_of, image_from
from tests.support.slurm_smd import as_debians, as_slurm_smd

OLD, NEW = "22.05.8-4", "25.11.2-1"
TOOLS = {"logrotate": "/usr/sbin/logrotate", "pciutils": "/usr/bin/lspci", "lshw": "/usr/bin/lshw"}
SOURCE = f"echo 'deb [trusted=yes] {MIRROR} ./' > /etc/apt/sources.list"
# Debian's files, as `make install` would leave them.
FROM_SOURCE = """
for name in slurmd slurmctld; do cp -L /usr/sbin/$name /usr/local/sbin; done
cp /usr/bin/sinfo /usr/local/bin; cp /usr/lib/systemd/system/slurm{d,ctld}.service /etc/systemd/system
cp -a /usr/lib/*/slurm-wlm /tmp/kept; folder=$(dirname /usr/lib/*/slurm-wlm)
dpkg --purge slurmd slurmctld slurm-client slurm-wlm-basic-plugins; mv /tmp/kept $folder/slurm-wlm
"""


def debians(version):
    base = f"slurm-wlm-basic-plugins (= {version})"
    return "".join(
        [
            deb("slurm-wlm-basic-plugins", version),
            deb("slurm-wlm-mysql-plugin", version, Depends=base),
            deb("slurm-client", version, "/usr/bin/sinfo", Depends=f"{base}, munge"),
            deb("slurmd", version, "/usr/sbin/slurmd", Depends=base),
            deb("slurmctld", version, "/usr/sbin/slurmctld", Depends=base),
            deb("slurmdbd", version, "/usr/sbin/slurmdbd", Depends=f"{base}, slurm-wlm-mysql-plugin (= {version})"),
            deb("libpam-slurm-adopt", version, "/usr/lib/security/pam_slurm_adopt.so"),
        ]
    )


def with_repository(host):
    note = 'echo "$NEEDRESTART_SUSPEND $(/usr/sbin/policy-rc.d; echo $?)" > /seen'
    tools = "".join(deb(name, "1", path, postinst=note) for name, path in TOOLS.items())
    database = deb("mariadb-server", "11", "/usr/sbin/mariadbd", "/usr/bin/mariadb")
    host.sh(tools + database + deb("munge", "0.5", "/usr/sbin/munged") + debians(OLD) + SOURCE)


@pytest.fixture(scope="module")
def images():
    require_engine()
    bare, slurm = (image_from(ensure_image("debian13", each), with_repository) for each in (False, True))
    with bare as bare_name, slurm as slurm_name:
        yield bare_name, slurm_name


@pytest.fixture
def bare(images):
    with host_of(images[0]) as host:
        yield host


@pytest.fixture
def host(images):
    with host_of(images[1]) as host:
        yield host


@pytest.fixture
def smd(host):
    as_slurm_smd(host, None)
    return host


def test_a_bare_host_gets_the_distributions_slurm_with_no_daemon_started_or_restarted(bare):
    bare.sh("apt-get update")
    bare.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 0\n", "755")

    seen = bare.call("inspect", ["compute"], features=["ssh_guard"])
    assert seen["steps"] == [
        "install Slurm 22.05.8 (slurmd, slurm-client, libpam-slurm-adopt), munge, logrotate, pciutils, lshw"
    ]
    assert bare.call("install", ["compute"], features=["ssh_guard"])["installed"] == seen["install"]

    assert bare.packages()["slurmd"] == OLD
    assert bare.sh("cat /seen; /usr/sbin/policy-rc.d; echo $?") == "1 101\n0"
    bare.sh(f"echo 'deb [trusted=yes] {DEAD['dropped']} ./' > /etc/apt/sources.list; mv /usr/bin/apt-get /")
    assert bare.call("inspect", ["compute"], features=["ssh_guard"])["install"] == {}
    assert bare.call("install", ["compute"], features=["ssh_guard"])["changed"] is False


def test_the_plan_names_a_library_that_would_be_upgraded_and_a_hold_keeps_it(bare):
    # As when both releases come within one second.
    update = "touch --date=@1800000000 /repo/*; apt-get update"
    bare.sh(deb("libsite", "1") + f"{update}; apt-get install -y libsite")
    bare.sh(deb("libsite", "2") + deb("lshw", "2", TOOLS["lshw"], Depends="libsite (>= 2)") + update)

    assert bare.call("inspect", ["compute"])["steps"][0].endswith("lshw; that changes the installed libsite to 2")

    bare.sh("apt-mark hold libsite")
    assert "libsite" in bare.refusal(["compute"]) and bare.packages()["libsite"] == "1"


def test_a_killed_installation_keeps_no_later_one_from_starting_daemons(bare):
    bare.write("/usr/sbin/policy-rc.d", '#!/bin/sh\n[ "$1" != unwanted ] || exit 101\n', "755")
    keep = "cp -a /usr/sbin/policy-rc.d* /var/tmp"
    bare.sh(deb("lshw", "2", TOOLS["lshw"], postinst=keep) + "apt-get update")
    bare.call("install", ["compute"])

    # The files as they were in the middle of it.
    bare.sh("cp -a /var/tmp/policy-rc.d* /usr/sbin; grep -q gpuyard /usr/sbin/policy-rc.d")

    refused = bare.sh("for each in sshd unwanted; do /usr/sbin/policy-rc.d $each restart || echo $each; done")
    assert refused == "unwanted"


def test_named_packages_decide_a_bare_hosts_release_and_the_packages_of_its_other_parts(bare):
    smd = [deb("slurm-smd-slurmd", NEW, "/usr/sbin/slurmd"), deb("slurm-smd-client", NEW, "/usr/bin/sinfo")]
    bare.sh("".join(smd) + deb("slurm-smd-slurmctld", NEW, "/usr/sbin/slurmctld"))

    seen = bare.call("inspect", ["controller", "compute"], {"compute": ["slurm-smd-slurmd"]})

    assert seen["offered_version"] == "25.11.2"
    assert seen["install"]["controller"] == ["slurm-smd-slurmctld", "slurm-smd-client", "logrotate"]
    assert "Unable to locate package slurm-smd-slurmdd" in bare.refusal(["login"], {"login": ["slurm-smd-slurmdd"]})


def test_schedmds_packages_stay_and_a_missing_piece_comes_from_their_build_or_not_at_all(smd):
    before = smd.packages()
    own = before["slurm-smd"]
    assert "Remv slurm-smd " in smd.sh("apt-get update; apt-get --simulate install slurmd")

    assert smd.call("install", ["controller", "compute"])["changed"]
    assert smd.packages() == {**before, **dict.fromkeys(TOOLS, "1")}

    fault = smd.refusal(["database"])
    assert "cannot install slurm-smd-slurmdbd" in fault and f"Slurm {own} (from the package slurm-smd-slurmd)" in fault
    assert "would remove slurm-smd, " in smd.refusal(["compute"], {"compute": ["slurmd"]})

    for version in (NEW, own):
        pam = deb("slurm-smd-libpam-slurm-adopt", version, "/usr/lib/security/pam_slurm_adopt.so")
        smd.sh(pam + deb("slurm-smd-slurmdbd", version, "/usr/sbin/slurmdbd", Depends=f"slurm-smd (= {version})"))
        if version == NEW:
            fault = smd.refusal(["compute"], features=["ssh_guard"])
            assert f"would put slurm-smd-libpam-slurm-adopt {NEW} beside the installed Slurm {own}" in fault
    # The lists are out of date by now.
    assert smd.call("inspect", ["database"])["faults"] == []
    assert smd.call("install", ["compute", "database"], features=["ssh_guard"])["changed"]
    assert {version for name, version in smd.packages().items() if "slurm" in name} == {own}


def test_a_container_runtime_that_needs_another_slurm_is_refused_and_its_rebuild_is_installed(smd):
    def install(*programs, needs):
        build = deb("pyxis", "0.24", *programs, Depends=needs)
        smd.sh(f"mv /repo /kept; {build} mv /repo/pyxis_0.24.deb /; rm -r /repo; mv /kept /repo")
        return smd.install_runtime("/pyxis_0.24.deb")

    before = smd.packages()
    assert "would remove slurm-smd, " in install(needs="slurm-client")
    assert smd.packages() == before

    for program in ("/usr/bin/first", "/usr/bin/second"):
        assert not install(program, needs="slurm-smd")
        assert smd.sh("dpkg --listfiles pyxis | grep /bin/") == program
    assert smd.packages() == {**before, "pyxis": "0.24", "lshw": "1"}


def test_the_stand_ins_for_schedmds_packages_can_be_undone(host):
    before = host.packages()
    as_slurm_smd(host, None)
    assert host.packages().keys() & {"slurmd", "slurm-smd-slurmd"} == {"slurm-smd-slurmd"}
    as_debians(host, None)
    assert host.packages() == before


def test_a_missing_piece_never_upgrades_the_installed_slurm(host):
    own = host.packages()["slurmd"]
    host.sh(debians(f"{own}.1"))

    assert f"would change the installed Slurm {own} (from the package slurmd) to {own}.1" in host.refusal(["database"])
    assert "would change the installed" in host.refusal(["compute"], {"compute": [f"slurmd={own}.1"]})

    plugin = deb("slurm-wlm-mysql-plugin", own, Depends=f"slurm-wlm-basic-plugins (= {own})")
    host.sh(plugin + deb("slurmdbd", own, "/usr/sbin/slurmdbd", Depends=f"slurm-wlm-mysql-plugin (= {own})"))
    assert host.call("install", ["database"])["changed"]
    assert {version for name, version in host.packages().items() if "slurm" in name} == {own}


def test_a_slurm_from_source_is_used_and_gets_no_second_one(host):
    host.sh(FROM_SOURCE)

    seen = host.call("inspect", ["controller", "compute"])
    assert seen["slurm_version"].startswith("24.11.") and seen["steps"] == ["install logrotate, pciutils, lshw"]
    assert "slurmdbd is missing from the installed Slurm 24.11" in host.refusal(["database"])
    fault = host.refusal(["compute"], features=["ssh_guard"])
    assert "pam_slurm_adopt.so is missing" in fault and "gpuyard_ssh_guard: false" in fault
    assert "(/usr/local/sbin/slurmd, from no package)" in host.refusal(["login"], {"login": ["slurm-client"]})

    host.write("/usr/lib/security/pam_slurm_adopt.so", "")
    assert host.call("install", ["compute"], features=["ssh_guard"])["installed"] == {"compute": list(TOOLS)}
    # A login host has only the commands.
    host.sh("rm /usr/local/sbin/slurm*")
    assert host.call("inspect", ["login"])["slurm_version"] == seen["slurm_version"]


def test_a_slurm_from_source_that_the_roles_cannot_use_is_refused_by_name(host):
    host.sh(FROM_SOURCE + "rm /etc/systemd/system/slurmctld.service")
    assert "/usr/local/sbin/slurmctld has no slurmctld.service" in host.refusal(["controller"])

    host.sh("sed -i s,/etc/slurm/slurm.conf,/opt/sconf/slurm.conf, /usr/lib/*/slurm-wlm/libslurmfull.so")
    assert "reads its configuration from /opt/sconf" in host.refusal(["compute"])
    host.sh("ln -s /etc/slurm /opt/sconf")
    assert host.call("inspect", ["compute"])["faults"] == []

    host.sh("mkdir /opt/slurm; mv /usr/local/{s,}bin /opt/slurm")
    assert "Slurm is installed in /opt/slurm" in host.refusal(["compute"])
    host.sh("mkdir /usr/local/{s,}bin; ln -s /opt/slurm/bin/* /usr/local/bin; ln -s /opt/slurm/sbin/* /usr/local/sbin")
    assert host.call("inspect", ["compute"])["faults"] == []

    host.write("/usr/sbin/slurmd", "#!/bin/sh\necho slurm-wlm 22.05.8\n", "755")
    assert "it has two Slurms" in host.refusal(["compute"])


def test_the_sites_own_munge_and_database_stay(host):
    host.sh("cp /usr/sbin/munged /usr/local/sbin; cp /usr/lib/systemd/system/munge.service /etc/systemd/system")
    host.sh("dpkg --purge slurmd slurmctld slurm-client slurm-wlm-basic-plugins munge")
    assert "would put the package munge beside /usr/local/sbin/munged" in host.refusal(["login"])

    host.sh("sed -i s,/etc/munge/munge.key,/opt/munge/munge.key, /usr/local/sbin/munged")
    assert "reads its key from /opt/munge/munge.key" in host.refusal(["login"])

    host.sh("rm /usr/local/sbin/munged")
    host.write("/usr/sbin/mysqld", "", "755")
    assert "it has MySQL" in host.refusal(["database"])


def test_nothing_is_removed_but_the_time_daemon_that_chrony_was_asked_to_replace(bare):
    time = {"Provides": "time-daemon", "Conflicts": "time-daemon"}
    bare.sh("".join(deb(name, "4.6", **time) for name in ("chrony", "systemd-timesyncd", "openntpd")))
    bare.sh(deb("rival", "1", Conflicts="lshw") + "apt-get update; apt-get install -y rival openntpd")

    assert "would remove rival. Remove or replace them yourself" in bare.refusal(["compute"])
    assert "would remove openntpd" in bare.call("bake", [], features=["clock"])["error"]

    bare.sh("apt-get install -y systemd-timesyncd")
    assert bare.call("bake", [], features=["clock"])["installed"]["clock"] == ["chrony"]
    assert bare.packages().keys() & {"chrony", "systemd-timesyncd"} == {"chrony"}


def test_an_installation_that_was_cut_short_is_finished(bare):
    bare.call("install", ["login"])
    bare.sh(f"dpkg --unpack /repo/slurm-client_{OLD}.deb")

    assert bare.call("install", ["login"])["installed"] == {"login": ["slurm-client"]}
    assert bare.packages()["slurm-client"] == OLD


def test_a_dead_server_is_named_and_stops_only_what_needs_it(images):
    def alone(url):
        with host_of(images[0]) as host:
            host.sh(f"echo 'deb [trusted=yes] {url.replace('//', '//ada:secret@')} ./' > /etc/apt/sources.list")
            return host.call("install", ["login"])["error"]

    def since_the_last_update():
        with host_of(images[0]) as host:
            host.sh(f"apt-get update; echo 'Acquire::http::Proxy \"{DEAD['refused']}\";' > /etc/apt/apt.conf.d/proxy")
            return host.call("install", ["login"])["error"]

    def beside_a_live_one():
        with host_of(images[0]) as host:
            host.sh(f"echo 'deb [trusted=yes] {DEAD['dropped']} ./' >> /etc/apt/sources.list")
            return host.call("install", ["login"])

    # All at once, since each waits out a time limit.
    with ThreadPoolExecutor(6) as pool:
        stale, mixed = pool.submit(since_the_last_update), pool.submit(beside_a_live_one)
        errors = dict(zip([*DEAD.values(), MIRROR], [*pool.map(alone, DEAD.values()), stale.result()], strict=True))

    for url, error in errors.items():
        assert error.startswith(f"a package server does not answer ({url}: ") and "secret" not in error
    assert mixed.result()["installed"] == {"munge": ["munge"], "login": ["slurm-client"]}


def test_a_mariadb_that_gains_another_database_after_its_tuning_is_left_alone(bare):
    bare.call("install", ["database"])
    bare.sh("mkdir -p /etc/mysql/mariadb.conf.d; touch /etc/mysql/mariadb.conf.d/90-gpuyard.cnf")
    all_active = "for unit; do case $unit in show | -*) ;; *) echo ActiveState=active; echo ;; esac; done"
    bare.write("/usr/local/bin/systemctl", f"#!/bin/sh\n{all_active}\n", "755")

    for names, shared in (("mysql slurm_acct_db", False), ("grafana mysql slurm_acct_db", True)):
        bare.write("/usr/bin/mariadb", f"#!/bin/sh\nprintf '%s\\n' {names}\n", "755")
        assert bare.call("install", ["database"])["shares_mariadb"] is shared
