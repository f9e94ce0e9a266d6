import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers import plugstack
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.fitness import faults, mount_of
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import PLUGSTACK, Desired
from hypothesis import given
from hypothesis import strategies as st

ALL = Desired(["apptainer", "enroot", "pyxis"], "/scratch/c", plugstack=PLUGSTACK)
ROOT = "/dev/vda1 / ext4 rw 0 0\n"


def test_a_usual_host_has_no_fault(host):
    host.write("/proc/sys/user/max_user_namespaces", "63000\n")
    host.write("/proc/self/mounts", ROOT + "nas:/s /scratch/cold nfs4 rw 0 0\nnas:/h /home nfs rw 0 0\n")
    host.write(PLUGSTACK, "include /etc/slurm/plugstack.conf.d/*.conf\n# required spank_pyxis.so\n")
    host.write(plugstack.DROP_IN, "required /usr/local/lib/gpuyard/spank_pyxis.so\n")

    assert faults(ALL, host.root) == []


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("/proc/sys/user/max_user_namespaces", "0\n", "user.max_user_namespaces is 0"),
        ("/proc/sys/user/max_mnt_namespaces", "1\n", "user.max_mnt_namespaces is 1"),
        ("/proc/sys/kernel/unprivileged_userns_clone", "0\n", "set it to 1 in"),
        ("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "Install apparmor"),
        ("/proc/self/mounts", ROOT + "nas:/s /scratch nfs4 rw 0 0\n", "/scratch/c is on nfs4"),
        ("/proc/self/mounts", ROOT + "/dev/b /scratch xfs rw 0 0\nm:/f /scratch lustre rw 0 0\n", "is on lustre"),
        ("/proc/self/mounts", "overlay / overlay rw 0 0\n", "is on overlay"),
        ("/proc/self/mounts", ROOT + "/dev/b /scratch/c xfs rw,noexec 0 0\n", "mounted noexec"),
        (PLUGSTACK, "required /usr/lib64/slurm/spank_pyxis.so\n", f"{PLUGSTACK} loads pyxis too"),
    ],
)
def test_each_fault_is_named(host, path, text, words):
    host.write(path, text)

    [fault] = faults(ALL, host.root)

    assert words in fault


def test_links_and_the_sites_enroot_conf_are_followed_onto_a_network(host):
    host.write("/proc/self/mounts", ROOT + "nas:/h /net\\040work nfs rw 0 0\nnas:/h /home nfs rw 0 0\n")
    host["/scratch"].symlink_to("net work")
    host.write("/etc/enroot/enroot.conf", "#ENROOT_CACHE_PATH /home/c\nENROOT_DATA_PATH /home/$USER/data\n")

    found = [fault.partition(":")[0] for fault in faults(ALL, host.root)]

    assert found == ["gpuyard_container_scratch", "ENROOT_DATA_PATH in enroot.conf"]


def test_the_sites_own_pyxis_is_found_through_includes(host):
    host.write(PLUGSTACK, "include plugstack.conf.d/*\ninclude plugstack.conf\n")
    host.write("/etc/slurm/plugstack.conf.d/pyxis.conf", "optional spank_pyxis.so container_scope=job")

    assert faults(ALL, host.root)[0].startswith("/etc/slurm/plugstack.conf.d/pyxis.conf loads pyxis too")


def test_apptainers_setuid_build_needs_neither_namespaces_nor_a_local_disk(host):
    host.write("/proc/sys/user/max_user_namespaces", "0\n")
    host.write("/proc/self/mounts", "nas:/r / nfs rw 0 0\n")

    assert faults(Desired(["apptainer"], packages={"apptainer": ["apptainer-suid"]}), host.root) == []
    assert len(faults(Desired(["apptainer"]), host.root)) == 1


@given(st.text())
def test_no_damaged_line_hides_the_mount_after_it(noise):
    assert mount_of("/a/b", f"{noise}\nx /a/b nfs rw,hard 0 0\n") == ("nfs", ["rw", "hard"])


@given(st.lists(st.sampled_from(["optional a.so", "# include *", "", "include"]) | st.text("ab #*[")))
def test_the_include_line_is_added_once_and_removed_without_a_trace(lines):
    text = "".join(f"{line}\n" for line in lines) + "include other/*.conf\n"

    added = plugstack.including(text)

    assert added == f"{text}include {plugstack.DROP_IN}\n" == plugstack.including(added)
    assert plugstack.without(added) == text
