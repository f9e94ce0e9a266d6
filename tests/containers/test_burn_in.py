"""A burn-in's last step in the lab: the pair search, on CPUs with gloo."""

import json

import pytest

from gpuyard.lab.torch_image import install_torch_image


@pytest.mark.slow
def test_the_pair_search_follows_the_load(gpuyard, lab):
    where = ("--host", "controller", "--nodelist", "compute-[01-02]")
    search = ("--image", install_torch_image(lab), "--runtime", "apptainer", "--min-busbw", 0.0001)

    done = gpuyard("burn-in", *where, *search, "--duration", "3s", "--format", "json")

    report = json.loads(done.stdout)
    assert (done.returncode, [node["fabric"] for node in report["nodes"]]) == (0, ["passed", "passed"])
    assert [each["label"] for each in report["searches"]] == ["CPU, gloo"]
