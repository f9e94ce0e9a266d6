"""Our ctypes declarations and constants, held to NVIDIA's own cuda.h and nvml.h by the C compiler."""

import ctypes
import re
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import libcuda, nvidia

from gpuyard.lab.simulation import libcuda as stand_in

# Without the macro, nvml.h declares only the newest version of each call.
_HEADERS = "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <cuda.h>\n#include <nvml.h>\n"


@pytest.fixture
def compile_c(toolkit, tmp_path):
    def compile_c(source):
        """Return the prototypes that the compiler saw."""
        includes = [f"-I{toolkit}/{wheel}/include" for wheel in ("cuda_runtime", "nvml_dev")]
        command = ["gcc", "-fsyntax-only", *includes, "-aux-info", tmp_path / "prototypes", "-xc", "-"]
        done = subprocess.run(command, input=_HEADERS + source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "prototypes").read_text()

    return compile_c


def claims(conditions):
    return "".join(f'_Static_assert({condition}, "");\n' for condition in conditions)


def test_every_argument_has_the_size_and_kind_that_the_headers_give_it(compile_c):
    prototypes, conditions = compile_c(""), []
    for name, kinds in libcuda.SIGNATURES.items():
        declared = re.search(rf" {name} \((.*)\);", prototypes)[1]
        for theirs, ours in zip([] if declared == "void" else declared.split(", "), kinds, strict=True):
            typed_pointer = hasattr(ours, "contents")
            pointer = typed_pointer or ours in (ctypes.c_void_p, ctypes.c_char_p)
            conditions.append(f"sizeof({theirs}) == {ctypes.sizeof(ours)}")
            conditions.append(f"(__builtin_classify_type(({theirs})0) == 5) == {int(pointer)}")
            if typed_pointer:
                conditions.append(f"sizeof(*({theirs})0) == {ctypes.sizeof(ours._type_)}")

    assert compile_c(claims(conditions))


def test_the_constants_are_the_headers_own(compile_c):
    conditions = [
        *(f"CU_DEVICE_ATTRIBUTE_{name} == {number}" for name, number in nvidia.ATTRIBUTES.items()),
        *(f"CUDA_ERROR_{name} == {number}" for name, number in stand_in.ERRORS.items()),
        *libcuda.NOT_THE_CARD,
        f"NVML_ERROR_INSUFFICIENT_SIZE == {libcuda.NVML_ERROR_INSUFFICIENT_SIZE}",
        f"sizeof(nvmlProcessInfo_v2_t) == {libcuda.PROCESS_BYTES}",
    ]

    assert compile_c(claims(conditions))


def test_the_stand_in_takes_the_same_arguments(tmp_path):
    library = stand_in.Library(str(tmp_path))

    for name, kinds in libcuda.SIGNATURES.items():
        assert list(map(ctypes.sizeof, getattr(library, name).argtypes)) == list(map(ctypes.sizeof, kinds)), name
