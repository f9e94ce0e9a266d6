"""The probe, run as a job runs it, against a stand-in for libcuda. No GPU is involved."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import probe

TOOLKIT = Path("/usr/local/cuda/include")


@pytest.fixture
def driver(tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("no gcc to build the stand-in for libcuda")

    def build(*flags):
        source = Path(__file__).with_name("libcuda.c")
        subprocess.run(["gcc", "-shared", "-fPIC", *flags, source, "-o", tmp_path / "libcuda.so.1"], check=True)
        return {"LD_LIBRARY_PATH": str(tmp_path)}

    return build


def report(env, devices=(), cuda=True):
    request = json.dumps({"devices": list(map(str, devices)), "cuda": cuda, "shared": [], "health": ""})
    command = [sys.executable, "-IS", "-c", inspect.getsource(probe), request]
    done = subprocess.run(command, env=os.environ | env, input="", capture_output=True, text=True, check=True)
    return json.loads(done.stdout.removeprefix(probe.MARK))


def test_each_file_is_reported_with_its_error(tmp_path):
    found = report({"SLURM_JOB_ID": "12"}, [os.devnull, tmp_path / "absent"], cuda=False)

    assert (found["job"], list(found["devices"].values()), found["cuda"]) == ("12", ["open", "ENOENT"], None)


def test_the_instances_uuid_is_read(driver):
    assert report(driver())["cuda"] == {"count": 1, "uuid": bytes(range(16)).hex()}


def test_an_older_driver_is_asked_by_the_older_call(driver):
    assert report(driver("-DOLD_DRIVER"))["cuda"] == {"count": 1, "uuid": "aa" * 16}


@pytest.mark.skipif(not (TOOLKIT / "cuda.h").exists(), reason="no CUDA toolkit")
def test_the_calls_have_the_toolkits_signatures(driver):
    assert report(driver("-DWITH_HEADER", f"-I{TOOLKIT}"))["cuda"]["count"] == 1


@pytest.mark.parametrize("call", ["cuInit", "cuDeviceGetCount", "cuDeviceGetUuid_v2"])
def test_a_call_that_fails_is_named(driver, call):
    assert report(driver() | {"FAILING": call})["cuda"] == {"error": f"{call} gave CUDA_ERROR_UNKNOWN (999)"}


def test_a_library_that_does_not_load_is_an_error(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")

    assert "does not load" in report({"LD_LIBRARY_PATH": str(tmp_path)})["cuda"]["error"]
