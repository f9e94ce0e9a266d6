"""What the role writes. srun is a stand-in here; tests/containers has the real one load real plugins."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import pyxis
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.configuration import configure
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import (
    PLUGSTACK,
    RECORD,
    Desired,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.plugstack import DROP_IN
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

PYXIS = Desired(["enroot", "pyxis"], "/scratch", plugstack=PLUGSTACK)
PLUGIN = "/usr/lib64/slurm/spank_pyxis.so"


def install_slurm(host, release):
    """Its srun loads a plugin whose text is its own release."""
    script = f"""
        read -r _ plugin < "${{SLURM_CONF%/*}}/plugstack.conf"; made=$(cat "$plugin")
        [ "$made" = {release} ] && echo --container-image && exit
        echo "srun: plugin_load_from_file: Incompatible Slurm plugin $plugin version ($made.1)" >&2; exit 1"""
    host.program("srun", script)


@pytest.fixture
def apply(host):
    install_slurm(host, "24.11")
    host.write(PLUGIN, "24.11")
    host.write("/usr/share/enroot/hooks.d/50-slurm-pmi.sh")
    host.write("/etc/enroot/enroot.conf")
    return lambda desired=PYXIS, baking=False, dry=False: configure(desired, baking, dry, host.root)


def test_check_apply_check_apply(host, apply):
    before = set(host.root.rglob("*"))
    assert apply(dry=True) and set(host.root.rglob("*")) == before

    assert [apply(), apply(dry=True), apply()] == [True, False, False]

    assert f"required {pyxis.TESTED_COPY} runtime_path=/scratch/pyxis\n" in host[DROP_IN].read_text()
    assert host[PLUGSTACK].read_text() == f"include {DROP_IN}\n"
    assert host["/etc/enroot/hooks.d/50-slurm-pmi.sh"].is_symlink()
    assert {host[path].stat().st_mode & 0o7777 for path in ("/run/enroot", "/scratch/enroot/data")} == {0o1777}


def test_an_image_gets_its_folders_only_at_boot(host, apply):
    apply(baking=True)

    assert not host["/scratch"].exists()
    assert "d /scratch/enroot/data 1777" in host["/etc/tmpfiles.d/gpuyard-containers.conf"].read_text()


@pytest.mark.parametrize("own", [None, "optional x11.so\n", "include /etc/slurm/plugstack.conf.d/*.conf\n"])
@pytest.mark.parametrize("rest", [Desired(["enroot"], "/scratch"), Desired()], ids=["enroot", "nothing"])
def test_turning_pyxis_off_leaves_plugstack_conf_as_it_was(host, apply, own, rest):
    if own:
        host.write(PLUGSTACK, own)
    apply()

    assert [apply(rest), apply(rest)] == [True, False]

    assert (host[PLUGSTACK].read_text() if host[PLUGSTACK].exists() else None) == own
    assert pyxis.main(host.root) == 0 and not host[DROP_IN].exists()
    assert host[RECORD].exists() == bool(rest.runtimes)


def test_a_pyxis_for_another_slurm_is_never_enabled(host, apply):
    host.write(PLUGIN, "22.05")

    with pytest.raises(GpuyardError, match=r"made for Slurm 22.05. It is not enabled"):
        apply()

    assert not host[DROP_IN].exists()


def test_a_wrong_package_does_not_replace_a_pyxis_that_works(host, apply):
    apply()
    host.write(PLUGIN, "25.05")

    with pytest.raises(GpuyardError, match="earlier pyxis stays in use"):
        apply()

    assert host[DROP_IN].exists() and host[pyxis.TESTED_COPY].read_text() == "24.11"


def test_slurmd_starts_without_pyxis_after_an_upgrade_and_with_it_after_a_rebuild(host, apply, capsys):
    apply()
    install_slurm(host, "25.05")

    assert pyxis.main(host.root) == 0 and not host[DROP_IN].exists()
    assert "made for Slurm 24.11" in capsys.readouterr().err

    host.write(PLUGIN, "25.05")

    assert pyxis.main(host.root) == 0 and host[DROP_IN].exists()
    assert host[pyxis.TESTED_COPY].read_text() == "25.05"


def test_slurmd_starts_without_pyxis_if_the_scratch_is_gone(host, apply):
    apply()
    host["/scratch"].rename(host["/elsewhere"])
    host.write("/scratch", "no folder")

    assert pyxis.main(host.root) == 0 and not host[DROP_IN].exists()


def test_a_newer_record_is_refused(host, apply):
    host.write(RECORD, '{"format": 2}')

    with pytest.raises(GpuyardError, match="newer gpuyard"):
        apply()


def test_apparmor_gets_a_profile_for_each_runtime_that_brings_none(host, apply):
    host.write("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n")
    host.write("/etc/apparmor.d/abi/4.0")
    host.write("/etc/apparmor.d/enroot", "abi <abi/4.0>,\nallow userns create,")
    host.program("apparmor_parser", f'echo "$2" >> {host["/loaded"]}')

    apply(Desired(["apptainer", "enroot"], "/scratch"))

    assert host["/loaded"].read_text().split() == [str(host["/etc/apparmor.d/gpuyard-apptainer"])]
    assert "userns," in host["/etc/apparmor.d/gpuyard-apptainer"].read_text()


def test_enroots_profile_is_disabled_where_apparmor_cannot_parse_it(host, apply):
    host.write("/etc/apparmor.d/abi/3.0")
    profile = host.write("/etc/apparmor.d/enroot", "abi <abi/4.0>,\n")

    assert [apply(), apply()] == [True, False]

    assert host["/etc/apparmor.d/disable/enroot"].resolve() == profile
