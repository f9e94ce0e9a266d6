from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.model import Cpus
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres import (
    GresChoices,
    autodetect_lines,
    gres_lines,
    gres_value,
    scheduled_gpus,
)

from tests.unit.cluster import machines
from tests.unit.cluster.machines import A100, A100_SWAPPED, AMD, MIG, MIXED, RTX, TWO_VENDORS, hardware


def gpus(machine, **choices):
    return scheduled_gpus(hardware(machine), GresChoices(**choices))


def column(key, machine, **choices):
    lines = gres_lines(gpus(machine, **choices), hardware(machine).cpus)
    return [dict(pair.split("=") for pair in line.split()).get(key) for line in lines]


def test_gpus_are_listed_in_pci_order_whatever_their_minors():
    assert column("File", A100_SWAPPED) == [f"/dev/nvidia{minor}" for minor in (1, 0, 2, 3)]


def test_cores_are_whole_sockets_in_slurms_numbering():
    assert column("Cores", A100) == ["0-3", "0-3", "4-7", "4-7"]


@pytest.mark.parametrize(("socket", "cpus"), [(None, Cpus(2, 4, 2)), (2, Cpus(2, 4, 2)), (1, Cpus(2, 4, 2, False))])
def test_cores_are_on_every_line_or_on_none(socket, cpus):
    first, second = gpus(RTX)

    assert "Cores" not in " ".join(gres_lines([first, replace(second, socket=socket)], cpus))


def test_links_mark_each_gpu_itself():
    assert column("Links", AMD) == ["-1,1", "1,-1"]
    assert [row.split(",").index("-1") for row in column("Links", A100)] == [0, 1, 2, 3]


def test_links_are_left_out_where_there_are_none_or_only_some_gpus_are_listed():
    assert column("Links", RTX) == [None, None]
    assert column("Links", A100, devices=[["/dev/nvidia0", ""], ["/dev/nvidia1", ""]]) == [None, None]


@pytest.mark.parametrize(
    ("machine", "flags"), [(RTX, "nvidia_gpu_env"), (AMD, "amd_gpu_env"), (TWO_VENDORS, "amd_gpu_env,nvidia_gpu_env")]
)
def test_all_lines_of_a_node_have_the_same_flags(machine, flags):
    assert column("Flags", machine) == [flags, flags]


def test_a_mig_instance_is_its_card_and_two_capabilities():
    *slices, whole = column("MultipleFiles", MIG)

    assert [(each.split(",")[0], each.count("nvidia-caps/")) for each in slices] == [("/dev/nvidia0", 2)] * 3
    assert (whole, column("File", MIG)[-1]) == (None, "/dev/nvidia1")


def test_mixed_types_are_counted_apart():
    assert gres_value(gpus(MIXED), shards_per_gpu=2) == "gpu:t4:2,gpu:l40s:1,shard:6"


def test_the_admins_type_leaves_slices_their_own():
    assert gres_value(gpus(MIG, gpu_type="x")) == "gpu:a100_3g.20gb:1,gpu:a100_1g.5gb:2,gpu:x:1"


def test_a_broken_gpu_is_not_scheduled():
    assert [gpu.devices for gpu in gpus(machines.with_state(RTX, 0, "fallen"))] == [["/dev/nvidia1"]]


def test_a_listed_file_keeps_what_detection_knows_of_it():
    known, unknown = gpus(RTX, devices=[["/dev/accel0", "npu"], ["/dev/nvidia1", ""]])

    assert (known.type, known.socket, unknown.type, unknown.devices) == ("rtx4090", 1, "npu", ["/dev/accel0"])


def test_autodetect_gives_files_only_for_a_type_that_slurm_would_not_match():
    assert autodetect_lines(gpus(A100, autodetect=True)) == ["AutoDetect=nvml"]
    assert autodetect_lines(gpus(RTX, autodetect=True))[1:] == [
        f"Name=gpu Type=rtx4090 File=/dev/nvidia{n}" for n in (0, 1)
    ]
