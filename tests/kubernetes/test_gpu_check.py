"""A pod that is charged a GPU and is not given it."""

from gpuyard.core.run import Placement, Resources
from tests.support.kube import NVIDIA
from tests.support.kubelet_container import GPU_RUNTIME


def test_a_pod_without_its_gpu_fails_before_its_command_and_says_why(yard, add_node):
    wanted, records = Resources(gpus_per_node=1, gpu_resource=NVIDIA), []
    for number, labels in enumerate([{}, {GPU_RUNTIME: "nvidia"}]):
        selector = {"only": f"{yard.namespace.name}-{number}"}
        add_node(gpus={NVIDIA: 1}, labels=selector | labels)
        records.append(yard.submit("echo ran", resources=wanted, placement=Placement(selector=selector)))

    given, refused = map(yard.ended, records)

    assert (given.state, refused.state) == ("succeeded", "failed")
    assert "has no /dev/nvidia0" in refused.reason and "runtimeClassName" in refused.reason
    assert "ran" not in yard.log(records[1]).splitlines()
