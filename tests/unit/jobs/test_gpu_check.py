"""The task script on machines that have, or lack, what a job needs. The shells, the loader and its cache are real."""

import subprocess

import pytest

from gpuyard.core import gpu_check
from gpuyard.core.run import Job, Resources
from gpuyard.core.task_script import task_script
from tests.support.bare_root import SHELLS, BareRoot

DRIVER = "proc/driver/nvidia/version"
NVIDIA = (DRIVER, "dev/nvidiactl", "dev/nvidia3")
AMD = ("sys/class/kfd/kfd/dev", "dev/kfd", "dev/dri/renderD128")
SAY = ("/bin/sh", "-c", 'echo "ran ${LD_LIBRARY_PATH:-}"')


@pytest.fixture(params=SHELLS)
def root(request, tmp_path):
    return BareRoot(tmp_path / "root", request.param)


def start(root, command=SAY, gpus=1, resource=None, nodes=1, in_pod=False, inherited=None, **fields):
    resources = Resources(nodes=nodes, gpus_per_node=gpus, gpu_resource=resource)
    job = Job("a", command, image="image.sqsh", resources=resources, **fields)
    root.add("task.sh", text=task_script(job, in_workdir=True, in_pod=in_pod))
    return root.run("/bin/sh", "/task.sh", **(inherited or {}))


def assert_stopped(done, words):
    assert (done.returncode, done.stdout) == (1, "")
    assert words in gpu_check.reason(done.stderr) and len(done.stderr.splitlines()) == 1


def assert_ran(done, path=""):
    assert (done.returncode, done.stdout, done.stderr) == (0, f"ran {path}\n", "")


def put_on_bus(root, vendor, kind):
    root.add("sys/bus/pci/devices/0000:18:00.0/vendor", text=f"{vendor}\n")
    root.add("sys/bus/pci/devices/0000:18:00.0/class", text=f"{kind}\n")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ((DRIVER, "usr/lib64/libcuda.so.1"), "no /dev/nvidia0"),
        ((DRIVER, "dev/nvidiactl", "usr/lib64/libcuda.so.1"), "no /dev/nvidia0"),
        (NVIDIA, "no libcuda.so.1"),
        ((*NVIDIA, "usr/local/cuda/compat/libcuda.so.1"), "no libcuda.so.1"),
        (AMD[:1], "no /dev/kfd"),
        (AMD[:2], "no /dev/kfd"),
    ],
)
def test_a_job_without_its_devices_or_the_drivers_library_is_stopped(root, files, words):
    root.add(*files)

    assert_stopped(start(root), words)
    assert_ran(start(root, gpus=0))
    assert_ran(start(root, resource="google.com/tpu", in_pod=True))


@pytest.mark.parametrize(
    "files",
    [
        (),
        (*NVIDIA, "usr/lib/x86_64-linux-gnu/libcuda.so.1"),
        (*NVIDIA, "usr/lib64/libcuda.so.1"),
        (*NVIDIA, "lib/ld-musl-x86_64.so.1", "usr/local/lib/libcuda.so.1"),
        AMD,
        (DRIVER, *AMD),
        (*NVIDIA, *AMD),
        (DRIVER, "dev/dxg"),
        (DRIVER, "dev/nvgpu/igpu0"),
        (DRIVER, "dev/accel/accel0"),
        NVIDIA[1:],
    ],
)
def test_a_job_runs_where_nothing_is_known_to_be_missing(root, files):
    root.add(*files)

    assert_ran(start(root))


@pytest.mark.parametrize(
    ("vendor", "kind", "words"),
    [
        ("0x10de", "0x030200", "no /dev/nvidia0"),
        ("0x1002", "0x120000", "no /dev/kfd"),
        ("0x1002", "0x030000", None),
        ("0x10de", "0x060400", None),
        ("0x8086", "0x038000", None),
    ],
)
def test_a_card_without_a_driver_stops_the_job(root, vendor, kind, words):
    put_on_bus(root, vendor, kind)

    assert_stopped(start(root), words) if words else assert_ran(start(root))


def test_device_files_that_the_driver_makes_on_first_use_count(root):
    root.add(DRIVER, "usr/lib64/libcuda.so.1")
    root.add("bin/nvidia-smi", text="#!/bin/sh\n: > /dev/nvidia0\n")

    assert_ran(start(root))


@pytest.mark.parametrize(("files", "device"), [(AMD, "dev/kfd"), (NVIDIA, "dev/nvidiactl")])
def test_a_device_that_the_user_may_not_open_stops_the_job(root, files, device):
    root.add(*files)
    root.add(device, mode=0)

    assert_stopped(start(root), f"cannot open /{device}")


def test_on_a_machine_with_both_vendors_the_schedulers_variable_decides(root):
    root.add(*NVIDIA, *AMD)

    assert_stopped(start(root, inherited={"CUDA_VISIBLE_DEVICES": "0"}), "no libcuda.so.1")
    assert_ran(start(root, inherited={"ROCR_VISIBLE_DEVICES": "0"}))


def test_the_library_path_is_the_jobs_own_and_a_stub_or_an_empty_file_is_no_driver(root):
    root.add(*NVIDIA, "my compat/libcuda.so.1", "cuda/stubs/libcuda.so.1")
    root.add("usr/lib64/libcuda.so.1", text="")
    own = {"LD_LIBRARY_PATH": "/a:/my compat"}

    assert_ran(start(root, environment=own), "/a:/my compat")
    assert_stopped(start(root, inherited=own, environment={"LD_LIBRARY_PATH": "/cuda/stubs"}), "no libcuda.so.1")


def test_musls_own_list_of_folders_counts(root):
    root.add(*NVIDIA, "opt/driver/libcuda.so.1")
    root.add("etc/ld-musl-x86_64.path", text="/lib\n/usr/lib:/opt/driver")

    assert_ran(start(root))


def build_driver(root, folder):
    """A library by the driver's name, and /bin/probe, which succeeds if the loader finds it."""
    (root.folder / folder).mkdir(parents=True)
    library = ["gcc", "-shared", "-Wl,-soname,libcuda.so.1", "-o", root.folder / folder / "libcuda.so.1", "-xc", "-"]
    subprocess.run(library, input=b"", check=True)
    source = b'#include <dlfcn.h>\nint main(void) { return dlopen("libcuda.so.1", RTLD_NOW) ? 0 : 9; }'
    subprocess.run(["gcc", "-o", root.folder / "probe", "-xc", "-", "-ldl"], input=source, check=True)
    root.install(root.folder / "probe", "bin/probe")


def test_the_loaders_cache_counts_while_its_file_is_there(root):
    root.add(*NVIDIA)
    build_driver(root, "opt/driver")
    root.add("etc/ld.so.conf", text="/opt/driver\n")
    subprocess.run(["unshare", "-r", "/sbin/ldconfig", "-r", root.folder], check=True, capture_output=True)

    assert start(root, ("probe",)).returncode == 0, "without tr, the cache cannot be read"
    root.install("tr", "bin/tr")
    assert start(root, ("probe",)).returncode == 0
    (root.folder / "opt/driver/libcuda.so.1").unlink()
    assert_stopped(start(root), "no libcuda.so.1")


@pytest.mark.parametrize("folder", [".singularity.d/libs", "usr/local/nvidia/lib64"])
def test_a_driver_that_the_runtime_leaves_off_the_path_is_put_after_the_jobs_own(root, folder):
    root.add(*NVIDIA)
    build_driver(root, folder)
    own = {"LD_LIBRARY_PATH": "/opt/mine"}

    assert start(root, ("probe",)).returncode == start(root, ("probe",), environment=own).returncode == 0
    assert_ran(start(root, environment=own), f"/opt/mine:/{folder}")


@pytest.mark.parametrize(
    ("resource", "words"), [("nvidia.com/mig-1g.5gb", "/dev/nvidia0"), ("amd.com/gpu", "/dev/kfd")]
)
def test_a_pod_needs_the_devices_that_it_was_charged_for_and_leaves_the_reason(root, resource, words):
    root.add("dev/termination-log", text="")
    job = Job("a", SAY, image="image", resources=Resources(gpus_per_node=1, gpu_resource=resource))

    assert_stopped(start(root, resource=resource, in_pod=True), words)
    assert words in gpu_check.reason((root.folder / "dev/termination-log").read_text())
    assert_stopped(root.run(*gpu_check.checked(job, SAY)), words)
    root.add(*NVIDIA[1:], *AMD, "usr/lib64/libcuda.so.1")
    assert_ran(root.run(*gpu_check.checked(job, SAY)))


def test_an_ngc_images_start_file_turns_on_forward_compatibility(root):
    root.add(*NVIDIA, "usr/local/cuda/compat/lib/libcuda.so.1")
    root.add("etc/shinit_v2", text="export LD_LIBRARY_PATH=/usr/local/cuda/compat/lib\nreturn 1\n")

    assert_ran(start(root), "/usr/local/cuda/compat/lib")


@pytest.mark.parametrize(
    ("address", "fields", "interface"),
    [
        ("127.0.1.1", {"nodes": 2}, "eth1"),
        ("10.0.0.5", {"nodes": 2}, ""),
        ("127.0.1.1", {"nodes": 1}, ""),
        ("127.0.1.1", {"nodes": 2, "inherited": {"GLOO_SOCKET_IFNAME": "ib0"}}, "ib0"),
        ("127.0.1.1", {"nodes": 2, "environment": {"GLOO_SOCKET_IFNAME": None}}, ""),
    ],
)
def test_gloo_is_kept_off_the_loopback_across_nodes(root, address, fields, interface):
    root.add("proc/sys/kernel/hostname", text="g1\n")
    root.add("etc/hosts", text=f"127.0.0.1 localhost # g1\n{address}\tg1.example g1\n")
    root.add("proc/net/route", text="Iface\tDestination\tGateway\ndocker0\t000011AC\t0\neth1\t00000000\t0100000A\n")

    assert_ran(start(root, ("/bin/sh", "-c", 'echo "ran $GLOO_SOCKET_IFNAME"'), gpus=0, **fields), interface)


def test_a_job_may_lock_as_much_memory_as_its_hard_limit_allows(root):
    start(root, ("/bin/sh", "-c", "ulimit -S -l; ulimit -H -l"), gpus=0)

    soft, hard = root.run("/bin/sh", "-c", "ulimit -S -l 1; . /task.sh").stdout.split()

    assert soft == hard != "1"
