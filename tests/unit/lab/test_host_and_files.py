import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.lab import access, host
from gpuyard.lab.record import NodeRecord, Record, read_record
from gpuyard.lab.simulation import Card, Machine


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


@pytest.fixture
def record(tmp_path):
    machine = Machine(cards=(Card("a100", minor=3, mig=("3g.20gb",)),))
    return Record(
        system="debian13",
        image="any",
        custom_image=False,
        offline=False,
        major=120,
        subnet="10.0.0.0/24",
        inventory=tmp_path / "inventory",
        nodes={"n1": NodeRecord(groups=("slurm_compute",), machine=machine, address="10.0.0.2", port=22200)},
    )


def test_the_major_is_one_that_no_character_driver_holds(tmp_path):
    devices = "Character devices:\n120 one\n121 two\n195 nvidia\n\nBlock devices:\n122 disk\n"

    assert host.free_major(write(tmp_path, {"proc/devices": devices})) == 122


def test_with_no_free_major_the_lab_refuses(tmp_path):
    devices = "".join(f"{major} driver\n" for major in range(256))

    with pytest.raises(GpuyardError, match="need a free one"):
        host.free_major(write(tmp_path, {"proc/devices": devices}))


def test_the_mtu_is_that_of_the_default_route(tmp_path):
    files = {
        "proc/net/route": "Iface\tDestination\neth0\t00000000\nvpn0\t0000000A\n",
        "sys/class/net/eth0/mtu": "1400\n",
        "sys/class/net/vpn0/mtu": "1280\n",
    }

    assert host.mtu(write(tmp_path, files)) == 1400


def test_a_record_is_read_back_as_it_was_saved(record, tmp_path):
    record.save(tmp_path)

    assert read_record(tmp_path) == record


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "newer gpuyard"), ('{"form', "is damaged")])
def test_an_unreadable_record_is_refused(tmp_path, text, message):
    with pytest.raises(GpuyardError, match=message):
        read_record(write(tmp_path, {"lab.json": text}))


def test_somebody_elses_inventory_is_neither_replaced_nor_removed(record, tmp_path):
    write(record.inventory, {"hosts.yml": "all: {}\n"})

    with pytest.raises(GpuyardError, match="no lab wrote it"):
        access.write_inventory(tmp_path / "demo", record)
    access.remove_inventory("demo", record.inventory)

    assert (record.inventory / "hosts.yml").read_text() == "all: {}\n"


def test_a_lab_removes_only_its_own_inventory(record, tmp_path):
    access.write_inventory(tmp_path / "demo", record)

    access.remove_inventory("other", record.inventory)
    assert access.inventory_owner(record.inventory) == "demo"

    access.remove_inventory("demo", record.inventory)
    assert list(record.inventory.iterdir()) == []


@settings(max_examples=25)
@given(st.text("a %'\"#=\\é", min_size=1, max_size=8))
def test_ssh_finds_the_known_hosts_in_any_folder(name):
    folder = Path(tempfile.gettempdir(), name)
    options = shlex.split(access.access_variables(folder)["ansible_ssh_common_args"])

    understood = subprocess.run(["ssh", "-G", *options, "127.0.0.1"], capture_output=True, text=True, check=True)

    assert f"userknownhostsfile {folder}/known_hosts" in understood.stdout.splitlines()


def test_without_an_engine_the_command_says_how_to_get_one(tmp_path):
    result = CliRunner().invoke(main, ["lab", "status"], env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})

    assert result.exit_code == 1
    assert "apt-get install docker.io" in result.stderr
