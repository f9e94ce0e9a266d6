"""A Kubernetes cluster for tests: see docs/dev/kubernetes-tests.md. `python -m tests.support.kube` keeps one up."""

import base64
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.engine import busybox_image
from tests.support.kube_api import Api
from tests.support.kube_servers import program, running_control_plane, write_kubeconfig
from tests.support.kubelet import running_kubelet
from tests.support.kubelet_pod import MODE, ROTATE_AT

NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
_LABELS = {
    NVIDIA: {"accelerator": "nvidia-tesla-a100", "nvidia.com/gpu.present": "true"},
    AMD: {
        "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM",
        "feature.node.kubernetes.io/amd-gpu": "true",
        "feature.node.kubernetes.io/amd-gpu-mi300x": "true",
        "topology.kubernetes.io/zone": "us-west-2a",
        "workload-type": "ml-training",
    },
}
_WORK = ("jobs", "pods", "services", "secrets", "configmaps", "persistentvolumeclaims")
_VERBS = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"]
_USUAL_RULES = [
    {"apiGroups": ["", "batch"], "resources": list(_WORK), "verbs": _VERBS},
    {"apiGroups": [""], "resources": ["pods/log", "events"], "verbs": ["get", "list", "watch"]},
]
# A ConfigMap in kube-system, which tells a test bed from a real cluster.
_MARK = "gpuyard-test-bed"


def until(condition, seconds=90):
    """Give the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.1)
    return value


class Cluster(Api):
    """`stand_in` has the stand-in kubelet's `image`, `port` and `gateway`, and is None on a real cluster."""

    def __init__(self, kubeconfig):
        super().__init__(Path(kubeconfig))
        self.stand_in = None
        if self.settings.host.startswith("https://127.0.0.1:"):
            self.stand_in = (self.get("configmaps", _MARK, "kube-system") or {}).get("data")

    def require_stand_in(self):
        if not self.stand_in:
            pytest.skip("needs the stand-in kubelet, and this is a real cluster")

    def add_node(self, name, gpus=None, labels=None, taints=(), cpu="256", memory="2Ti", runs_pods=True):
        """`gpus` is such as {NVIDIA: 8}, and a taint such as "key=value:NoSchedule"."""
        self.require_stand_in()
        resources = {"cpu": str(cpu), "memory": memory, "pods": "110", "ephemeral-storage": "10Ti"}
        resources |= {kind: str(count) for kind, count in (gpus or {}).items()}
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": int(self.stand_in["port"])}},
        }
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})}
        metadata = {"name": name, "labels": labels, "annotations": {} if runs_pods else {MODE: "placing"}}
        self.create("nodes", {"metadata": metadata, "status": status})
        # This also takes away the not-ready taint that every new Node gets.
        self.patch("nodes", name, {"spec": {"taints": [_taint(text) for text in taints]}})
        return name

    def remove_node(self, name):
        self.require_stand_in()
        self.delete("nodes", name)

    @contextlib.contextmanager
    def new_namespace(self, folder, name=None):
        """`folder` gets the kubeconfigs. The namespace must be new, because it is deleted afterwards."""
        name = name or f"gpuyard-test-{os.urandom(4).hex()}"
        self.create("namespaces", {"metadata": {"name": name}})
        try:
            until(lambda: self.get("serviceaccounts", "default", name))
            yield Namespace(self, name, folder)
        finally:
            if self.stand_in:
                # The namespace controller waits 5 s, and the next test wants the GPUs now.
                self.call("DELETE", self.path("jobs", "", name), {"propagationPolicy": "Background"})
                self.call("DELETE", self.path("pods", "", name), {"gracePeriodSeconds": 0})
            self.delete("namespaces", name)


def _taint(text):
    pair, effect = text.rsplit(":", 1)
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


class Namespace(Api):
    """The administrator's Api, within one namespace."""

    def __init__(self, cluster, name, folder):
        super().__init__(cluster.kubeconfig, name)
        self.cluster, self.name, self._folder = cluster, name, folder

    def log(self, pod, **query):
        return self.call("GET", self.path("pods", f"{pod}/log"), **query).content

    def pod_in(self, name, *phases):
        return until(lambda: (pod := self.get("pods", name)) and pod["status"]["phase"] in phases and pod)

    def leftovers(self):
        """Give kind/name of what a job may leave behind."""
        found = [f"{kind}/{item['metadata']['name']}" for kind in _WORK for item in self.list(kind)]
        return [name for name in found if name != "configmaps/kube-root-ca.crt"]

    def kubectl(self, *words):
        place = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.name}", f"--cache-dir={self._folder}/cache"]
        return subprocess.run([program("kubectl"), *place, *words], capture_output=True, text=True, check=True).stdout

    def user(self, rules=None):
        """Give the kubeconfig of a new user who has only a Role here, and this namespace as the default."""
        name = f"user-{os.urandom(3).hex()}"
        named = {"metadata": {"name": name}}
        self.create("serviceaccounts", named)
        rules = _USUAL_RULES if rules is None else rules
        self.create("roles", named | {"rules": rules})
        subject = {"kind": "ServiceAccount", "name": name, "namespace": self.name}
        self.create("rolebindings", named | {"roleRef": {"kind": "Role", "name": name}, "subjects": [subject]})
        # The server authorizes from a cache, which hears of the Role and its binding a little later.
        until(lambda: self._allows(name, rules[0]))
        token = self.call("POST", self.path("serviceaccounts", f"{name}/token"), {"spec": {}}).json()["status"]["token"]
        address = {"server": self.settings.host}
        if authority := self.settings.ssl_ca_cert:
            address["certificate-authority-data"] = base64.b64encode(Path(authority).read_bytes()).decode()
        return write_kubeconfig(self._folder / f"{name}.kubeconfig", address, token, self.name)

    def _allows(self, account, rule):
        action = {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]}
        spec = {
            "user": f"system:serviceaccount:{self.name}:{account}",
            "resourceAttributes": {"namespace": self.name, **action},
        }
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        answer = self.call("POST", "apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer.json()["status"]["allowed"]

    def place_only(self):
        """From now on pods are bound and can be deleted, but stay Pending."""
        self._tell(MODE, "placing")

    def pause(self):
        """As if the nodes were cut off: nothing starts, no status changes, and no deletion completes."""
        self._tell(MODE, "paused")

    def resume(self):
        self._tell(MODE, None)

    def rotate_logs(self, at_bytes):
        """Containers that start from now on show only their newest log file, of about this size."""
        self._tell(ROTATE_AT, str(at_bytes))

    def claim_folder(self, claim):
        self.cluster.require_stand_in()
        volume = until(lambda: self.get("persistentvolumeclaims", claim)["spec"].get("volumeName"))
        return Path(self.cluster.get("persistentvolumes", volume)["spec"]["hostPath"]["path"])

    def _tell(self, key, value):
        self.cluster.require_stand_in()
        self.cluster.patch("namespaces", self.name, {"metadata": {"annotations": {key: value}}})


@contextlib.contextmanager
def running_cluster():
    program("kube-apiserver")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuyard-kube-")))
        image = stack.enter_context(busybox_image())
        api = stack.enter_context(running_control_plane(folder))
        kubelet = stack.enter_context(running_kubelet(api, folder, image))
        subnet = kubelet.docker.inspect_network(kubelet.network)["IPAM"]["Config"][0]
        facts = {"image": image, "port": str(kubelet.port), "gateway": subnet.get("Gateway", "")}
        api.create("configmaps", {"metadata": {"name": _MARK}, "data": facts}, "kube-system")
        cluster = Cluster(api.kubeconfig)
        cluster.add_node("cpu-0")
        for vendor, kind in {"nvidia": NVIDIA, "amd": AMD}.items():
            for index in range(8):
                cluster.add_node(f"{vendor}-{index}", {kind: 8}, _LABELS[kind])
        cluster.add_node("reserved-0", {NVIDIA: 8}, {"pool": "reserved"}, ["dedicated=training:NoSchedule"])
        yield cluster


def main():
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    with running_cluster() as cluster:
        print(f"export GPUYARD_TEST_KUBECONFIG={cluster.kubeconfig}")
        print(f"# Stop it with Ctrl-C, or: kill {os.getpid()}", flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
