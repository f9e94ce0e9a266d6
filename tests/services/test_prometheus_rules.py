"""The real promtool judges the files that the role metrics writes."""

import json
from pathlib import Path

import jinja2
import yaml
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import metrics
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated

from tests.support.prometheus import promtool

TEMPLATES = Path(__file__).parents[2] / "roles/metrics/templates"
NODE = 'node="a1"'
CARD = f'{NODE},gpu="g"'

# For each alert: its series, with a value a minute, and the minute in which it has to start firing.
CASES = {
    "GpuHeldIdle": ({f'gpuyard_gpu_job_idle_seconds{{{CARD},slurm_job="7"}}': "0+60x200"}, 15),
    "NodeDrained": ({f'gpuyard_node_out_of_service{{{NODE},kind="drained"}}': "_ _ _ 1x200"}, 3),
    "NodeDown": ({f'gpuyard_node_out_of_service{{{NODE},kind="down"}}': "_ _ _ 1x200"}, 3),
    "ChangeStuck": (
        {
            f'gpuyard_node_out_of_service{{{NODE},kind="routine"}}': "1x200",
            f"gpuyard_node_gpus_allocated{{{NODE}}}": "8x9 0x200",
        },
        130,
    ),
    "GpuUnhealthy": (
        {f"gpuyard_gpu_healthy{{{CARD}}}": "1 1 0x200", f"gpuyard_node_healthy{{{NODE}}}": "1 1 0x200"},
        2,
    ),
    "NodeUnhealthy": ({f"gpuyard_node_healthy{{{NODE}}}": "1 1 0x200"}, 2),
    "GpuSilent": ({f"gpuyard_gpu_sample_success{{{CARD}}}": "0 0 1 0x200"}, 8),
    "ExporterDown": ({'up{job="gpuyard"}': "0x200", 'up{job="other"}': "0x200"}, 15),
    "ControllerSilent": ({"gpuyard_slurm_up": "0 1 0x200"}, 7),
    "DatabaseSilent": ({"gpuyard_slurmdbd_up": "0 1 0x200"}, 7),
}


def case(alert, series, minute):
    def firing(at, samples):
        return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": at, "exp_samples": samples}

    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            firing(f"{minute - 1}m", []),
            firing(f"{minute}m", [{"labels": f'{{alertname="Gpuyard{alert}"}}', "value": 1}]),
        ],
    }


def test_every_rule_fires_when_it_should_and_alone(tmp_path):
    place = Place("head", ["controller"], {"slurm_controller": ["head"], "slurm_compute": ["a1"]})
    host = {"features": {"metrics": metrics.for_host(validated({"gpuyard_metrics": True}), place)}}
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True)
    templates.filters["to_json"] = json.dumps
    for name in ("scrape.yml", "rules.yml"):
        (tmp_path / name).write_text(templates.get_template(f"{name}.j2").render(_gpuyard_host=host))
    tests = [case(alert, *given) for alert, given in CASES.items()]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": tests}))

    promtool("check", "config", tmp_path / "scrape.yml")
    promtool("check", "rules", tmp_path / "rules.yml")
    promtool("test", "rules", tmp_path / "tests.yml")
    rules = yaml.safe_load((tmp_path / "rules.yml").read_text())["groups"][0]["rules"]
    assert [rule["alert"] for rule in rules] == [f"Gpuyard{alert}" for alert in CASES]
