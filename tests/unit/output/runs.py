"""Real runs of ansible-playbook from the checkout, on hosts whose answers are scripted."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.examination import Examination
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.overview import Overview
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.verdict import FAILED, PASSED, Verdict

from benchmarks.recorded import CONTROLLER, provisioned

ROOT = Path(__file__).parents[3]
_NOW = 123456789.125


@dataclass
class Run:
    code: int
    output: str

    @property
    def summary(self):
        assert self.output.count("Summary: ") == 1
        return self.output.partition("Summary: ")[2].partition("\n\n")[0].strip()

    @property
    def failed_in_recap(self):
        return re.findall(r"^(\S+) +: .*failed=[1-9]", self.output.partition("PLAY RECAP")[2], re.MULTILINE)


def start(*arguments, callback=None, env=()):
    """With no callback named, the checkout's ansible.cfg chooses."""
    own = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
    own |= {"ANSIBLE_NOCOLOR": "1", "GPUYARD_HEARTBEAT": "0", **dict(env)}
    return subprocess.Popen(
        [Path(sys.executable).with_name("ansible-playbook"), *map(str, arguments)],
        cwd=ROOT,
        env=own | ({"ANSIBLE_STDOUT_CALLBACK": callback} if callback else {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run(*arguments, **options):
    process = start(*arguments, **options)
    output, _ = process.communicate()
    print(output)
    return Run(process.returncode, output)


class Cluster:
    """A sound cluster. Its first host is a compute node, which Ansible blames for whatever runs once."""

    def __init__(self, folder, count=3):
        self.folder, self.situation = folder, provisioned(count)
        self.nodes = list(self.situation.view.nodes)
        self.script = {"now": str(_NOW), "unreachable": []}
        for name, host in self.situation.hosts.items():
            survey = json.dumps(vars(replace(host.survey, clock=_NOW)))
            self.script[f"{name} _inspect"] = {"survey": survey, "had_features": list(host.settings.features)}
            self.script[f"{name} _examine"] = {"examination": json.dumps(vars(Examination(name, "8 x h100")))}
        self.script |= {
            "* _deliver": {"since": 0},
            "* _control activate": {"changed": True, "problem": None},
            "* _control settle": {"changed": True, "stands": True, "failures": []},
        }
        self.prove()

    def prove(self, failing=None):
        verdicts = {name: Verdict(name, PASSED, ["scripted."], slurm="gpu:h100:8") for name in self.nodes}
        verdicts |= {name: Verdict(name, FAILED, [why]) for name, why in (failing or {}).items()}
        overview = Overview(verdicts, settled=dict.fromkeys(self.nodes, "")).to_json()
        looked = {"view": self.situation.view.to_json(), "proofs": overview, "clock": _NOW}
        self.script |= {f"* _control {action}": looked for action in ("look", "revive")}
        self.script["* _prove"] = {"overview": overview}

    def play(self, *arguments, name="site.yml", variables=None, callback=None):
        groups = {
            "slurm_compute": {"hosts": dict.fromkeys(self.nodes)},
            "slurm_controller": {"hosts": {CONTROLLER: {}}},
        }
        own = {"ansible_connection": "scripted", "ansible_python_interpreter": "/usr/bin/python3", **(variables or {})}
        (self.folder / "hosts.json").write_text(json.dumps({"all": {"vars": own, "children": groups}}))
        (self.folder / "script").write_text(json.dumps(self.script))
        plugins = Path(__file__).with_name("connection_plugins")
        env = {"SCRIPT": str(self.folder / "script"), "ANSIBLE_CONNECTION_PLUGINS": str(plugins)}
        return run("-i", self.folder / "hosts.json", *arguments, name, callback=callback, env=env)
