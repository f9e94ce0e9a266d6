"""What Packer bakes, and that nodes started from it need no download. The `packer` scenario makes this lab."""

import pytest

from gpuyard.lab.cluster import Lab
from gpuyard.lab.description import Description, Node
from gpuyard.lab.engine import connect as connect_to_docker

pytestmark = [pytest.mark.baked_image, pytest.mark.first]

SLURM_SERVICES = ("munge", "slurmctld", "slurmd")


@pytest.fixture(scope="module")
def baked_image(lab):
    if not lab.record.custom_image:
        pytest.skip("this lab was not started from a baked image; run `molecule test -s packer`")
    return lab.record.image


@pytest.fixture(scope="module")
def untouched(lab, baked_image):
    """Runs commands on a node that has booted the image and has never been provisioned."""
    spare = Lab(f"{lab.name}-spare")
    spare.down()
    spare.up(Description(image=baked_image, offline=True, nodes=(Node(name="fresh"),)))
    yield lambda command: spare.run("fresh", command)
    spare.down()


@pytest.mark.parametrize("tool", ["slurmctld", "slurmd", "srun", "munged", "lspci", "lshw"])
def test_the_image_has_the_tool(untouched, tool):
    assert untouched(f"command -v {tool}").ok


def test_the_image_has_slurms_folder_and_no_configuration(untouched):
    listed = untouched("ls /etc/slurm")

    assert listed.ok
    assert not {"slurm.conf", "gres.conf", "cgroup.conf"} & set(listed.stdout.split())


def test_the_image_holds_no_key(untouched):
    found = untouched("find /etc /root -name 'munge.key*' -o -name 'ssh_host_*_key' -o -name authorized_keys")

    assert (found.code, found.stdout) == (0, "")


@pytest.mark.parametrize("service", SLURM_SERVICES)
def test_the_service_does_not_start_when_the_image_boots(untouched, service):
    assert untouched(f"systemctl is-enabled {service}").stdout.strip() == "disabled"
    assert untouched(f"systemctl is-active {service}").stdout.strip() == "inactive"


def test_the_cluster_was_provisioned_with_no_way_out_and_no_new_package(lab, untouched, any_node):
    network = connect_to_docker().networks.get(f"gpuyard-{lab.name}")
    packages = "dpkg-query --show"

    assert network.attrs["Internal"]
    assert lab.run(any_node, packages).stdout == untouched(packages).stdout != ""


def test_nodes_from_the_image_run_gpu_jobs(baked_image, alice, gpu_node):
    assert alice.check_output("srun --immediate=60 -w %s --gres=gpu:1 hostname", gpu_node) == gpu_node
