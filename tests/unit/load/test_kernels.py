"""The kernels, compiled by NVIDIA's ptxas and executed by a small interpreter. No GPU is involved."""

import hashlib
import re
import struct
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import kernels

from tests.unit.load.interpreter import run

CAPABILITIES = (50, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120)
ONE_OF_EACH_MODULE = (60, 70, 90)


def test_the_kernels_that_ran_on_an_h100_are_unchanged():
    digest = hashlib.sha256(kernels.for_capability(90).ptx).hexdigest()

    assert digest == "d82ed948dbfc7e610977c8abdf0f6e4d8a603a1169b8beee259231e8f4b13d28"


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_every_generation_compiles_its_kernels_without_spilling(toolkit, tmp_path, capability):
    modules = {kernels.for_capability(capability).ptx: {"fill", "check", "multiply"}}
    if capability >= kernels.HEAT_NEEDS:
        modules[kernels.source("heat")] = {"heat"}
    for ptx, entries in modules.items():
        (tmp_path / "module.ptx").write_bytes(ptx)
        options = [f"-arch=sm_{capability}", "--verbose", "--warn-on-spills", "--warning-as-error"]
        command = [toolkit / "cuda_nvcc/bin/ptxas", *options, "module.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

        assert done.returncode == 0, done.stderr
        assert set(re.findall(r"Compiling entry function '(\w+)'", done.stderr)) == entries


@pytest.mark.parametrize("capability", ONE_OF_EACH_MODULE)
@pytest.mark.parametrize("flipped", [None, 0, 8, 100 * 16 - 1])
def test_check_finds_one_bit_that_differs_from_what_fill_wrote(capability, flipped):
    ptx, memory = kernels.for_capability(capability).ptx, bytearray(16 + 100 * 16)
    for block in range(2):
        run(ptx, "fill", memory, 16, 100, 2**64 - 1, block=block, blocks=2)
    if flipped is not None:
        memory[16 + flipped] ^= 0x80
    for block in range(2):
        run(ptx, "check", memory, 16, 100, 2**64 - 1, 0, block=block, blocks=2)

    assert memory[0] == (flipped is not None)
    assert len(set(struct.iter_unpack("Q", memory[16:]))) == 200


@pytest.mark.parametrize("capability", ONE_OF_EACH_MODULE)
@pytest.mark.parametrize(("seed", "error", "wrong"), [(0, 0, 0), (1, 0, 0), (0, 1, 32)])
def test_multiply_gives_the_answer_that_the_host_expects(monkeypatch, capability, seed, error, wrong):
    monkeypatch.setattr(kernels, "ROUNDS", 3)
    chosen = kernels.for_capability(capability)
    memory = bytearray(bytes(64) + chosen.data(seed, error))

    run(chosen.ptx, "multiply", memory, 64, 3, 0, sm=2)

    assert struct.unpack_from("8I", memory) == (0, 0, 0, 0, 32, wrong, 0, 0)


@pytest.mark.parametrize("capability", ONE_OF_EACH_MODULE)
def test_the_operations_that_count_towards_the_speed_are_the_loops_own(capability):
    chosen = kernels.for_capability(capability)
    loop = re.search(r"AGAIN:(.*)bra AGAIN", chosen.ptx.decode(), re.DOTALL)[1]
    products = [int(m) * int(n) * int(k) for m, n, k in re.findall(r"\.m(\d+)n(\d+)k(\d+)", loop)]

    assert chosen.operations == 2 * (sum(products) + loop.count("fma.") * kernels.WARP)


def digests(halves, blocks):
    memory = bytearray(halves + bytes(128 * blocks))
    for block in range(blocks):
        run(kernels.source("heat"), "heat", memory, 0, 2, 2048, block=block, blocks=blocks)
    return [bytes(memory[start : start + 128]) for start in range(2048, len(memory), 128)]


def test_every_warp_of_heat_writes_the_same_digests():
    first, second = digests(kernels.random_halves(), 2)

    assert first == second and len(set(struct.iter_unpack("I", first))) == 32


@pytest.mark.parametrize("matrix", range(4))
def test_the_lowest_bit_of_any_matrix_changes_the_digests(matrix):
    changed = bytearray(kernels.random_halves())
    changed[512 * matrix] ^= 1

    assert digests(changed, 1) != digests(kernels.random_halves(), 1)
