"""Run the packed load test on a simulated machine in a folder."""

import json
import os
import subprocess

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test import stand_in
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.result import MARK, Measured
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.load_test.verdict import from_json
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing

from gpuyard.lab import node_files, simulation


def write_program(folder):
    (folder / "gpuyard-load").write_bytes(packing.build("cluster.load_test.main"))
    return str(folder / "gpuyard-load")


def tree(*cards):
    return simulation.files(simulation.Machine(cards, cores=1)) | node_files.stand_ins()


def reports(output):
    assert all(line.startswith(MARK) for line in output.splitlines()), output
    return [json.loads(line.removeprefix(MARK)) for line in output.splitlines()]


def measured(result, model, gpu="0000:18:00.0", profile=None, power_limit=None, node="n1"):
    return Measured(node, gpu, gpu.partition("/")[0], None, model, profile, power_limit, result)


class Node:
    def __init__(self, program, root, cards):
        self.program, self.root = program, root
        self.write(tree(*cards))

    def write(self, files):
        for path, text in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)

    def sabotage(self, call, body, when="True"):
        """Run `body` before a method of the stand-in's driver, whenever `when` holds for its `self` and `args`."""
        with (self.root / stand_in.FOLDER / "libcuda.py").open("a") as file:
            file.write(
                f"def sabotaged(self, *args, sound=Driver.{call}):\n"
                f"    if {when}:\n        {body}\n    return sound(self, *args)\n"
                f"Driver.{call} = sabotaged\n"
            )

    def start(self, *arguments, visible="0", vendor="nvidia", env=None):
        command = [*self.program, *arguments, "--vendor", vendor, "--root", self.root]
        variable = "CUDA_VISIBLE_DEVICES" if vendor == "nvidia" else "ROCR_VISIBLE_DEVICES"
        env = os.environ | {variable: visible} | (env or {})
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            output = process.communicate(timeout=300)[0]
        assert process.returncode == 0
        return reports(output)

    def test(self, *arguments, **options):
        (report,) = self.run("test", *arguments, **options)
        return from_json(report)
