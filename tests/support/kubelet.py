"""A stand-in for the kubelets of all nodes: it runs bound pods in the local Docker engine, and never pulls.

docs/dev/kubernetes-tests.md says what it covers.
"""

import contextlib
import json
import os
import shutil
import threading
import time
import traceback

import docker
from docker.errors import APIError

from tests.support.kubelet_logs import serving_logs
from tests.support.kubelet_pod import Pod
from tests.support.kubelet_volumes import STORAGE_CLASS, provision

LABEL = "gpuyard-test-kubelet"


class Kubelet:
    def __init__(self, api, folder, image):
        self.api, self.folder, self.image = api, folder, image
        self.docker = docker.from_env(timeout=120, max_pool_size=64).api
        # Otherwise each call reads os.environ, which tests change while the pods' threads run.
        self.docker.trust_env = False
        self.network = f"{LABEL}-{os.urandom(4).hex()}"
        self.labels = {LABEL: self.network}
        self.pods, self.lock, self.stopping, self.errors = {}, threading.RLock(), False, []
        self.port, self._slices, self._finished = None, {}, set()

    @contextlib.contextmanager
    def reporting(self):
        """Keep going after a fault of the stand-in itself. The test run fails for it in the end."""
        try:
            yield
        except Exception:
            if not self.stopping:
                self.errors.append(traceback.format_exc())
                traceback.print_exc()
                time.sleep(1)

    def watch(self, kind, handle, **query):
        """Call handle(object, is_gone) at each change."""

        def follow():
            known = {}
            while not self.stopping:
                with self.reporting():
                    listing = self.api.call("GET", self.api.path(kind), **query).json()
                    before, known = known, {item["metadata"]["uid"]: item for item in listing["items"]}
                    for uid, item in (before | known).items():
                        handle(item, uid not in known)
                    since = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
                    for line in self.api.call("GET", self.api.path(kind), stream=True, **since, **query).iter_lines(
                        None
                    ):
                        event = json.loads(line)
                        if event["type"] == "ERROR" or self.stopping:
                            break
                        known[event["object"]["metadata"]["uid"]] = event["object"]
                        handle(event["object"], event["type"] == "DELETED")

        threading.Thread(target=follow, daemon=True).start()

    def on_pod(self, pod, gone):
        uid = pod["metadata"]["uid"]
        with self.lock:
            if uid not in self.pods:
                if gone or self.stopping or uid in self._finished:
                    return
                self.pods[uid] = Pod(self, pod)
                self.pods[uid].thread.start()
            self.pods[uid].latest, self.pods[uid].gone = pod, gone
            self.pods[uid].wake.set()

    def on_claim(self, claim, gone):
        name = f"pvc-{claim['metadata']['uid']}"
        if gone:
            self.api.delete("persistentvolumes", name)
            shutil.rmtree(self.folder / "claims" / name, ignore_errors=True)
        else:
            provision(self, claim)

    def on_endpoints(self, endpoints, gone):
        with self.lock:
            self._slices[endpoints["metadata"]["uid"]] = endpoints
            if gone:
                del self._slices[endpoints["metadata"]["uid"]]
            for pod in self.pods.values():
                pod.write_hosts()

    def dns_records(self, asking_namespace):
        """What cluster DNS makes of the real controller's EndpointSlices, as lines of /etc/hosts."""
        for endpoints in self._slices.values():
            namespace, labels = endpoints["metadata"]["namespace"], endpoints["metadata"].get("labels", {})
            if "service.kubernetes.io/headless" not in labels:
                continue
            service = labels["kubernetes.io/service-name"]
            endings = [f".{namespace}{rest}" for rest in (".svc.cluster.local", ".svc", "")]
            endings += [""] * (namespace == asking_namespace)
            for endpoint in endpoints.get("endpoints") or []:
                if endpoint["conditions"].get("ready"):
                    names = [f"{endpoint['hostname']}.{service}"] if "hostname" in endpoint else []
                    yield " ".join([endpoint["addresses"][0], *(a + b for a in (*names, service) for b in endings)])

    def find_container(self, namespace, pod_name, name):
        with self.lock:
            pods = [pod for pod in self.pods.values() if (pod.namespace, pod.name) == (namespace, pod_name)]
        return next((it for pod in pods[-1:] for it in pod.containers if it.name == name), None)

    def forget(self, pod):
        with self.lock:
            self._finished.add(pod.uid)
            del self.pods[pod.uid]
        shutil.rmtree(pod.folder, ignore_errors=True)

    def remove_container(self, container):
        for _ in range(100):
            try:
                return self.docker.remove_container(container, v=True, force=True)
            except APIError as error:
                if error.status_code == 404:
                    return
                time.sleep(0.1)  # Another thread is removing it.

    def stop(self):
        with self.lock:
            self.stopping, pods = True, list(self.pods.values())
        for pod in pods:
            pod.wake.set()
            pod.thread.join(30)
        ours = {"label": f"{LABEL}={self.network}"}
        for container in self.docker.containers(all=True, filters=ours):
            self.remove_container(container["Id"])
        for volume in self.docker.volumes(ours)["Volumes"] or []:
            self.docker.remove_volume(volume["Name"], force=True)
        self.docker.remove_network(self.network)
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.folder.exists():  # Containers wrote there as another user.
            host = {"Binds": [f"{self.folder}:/left"], "NetworkMode": "none"}
            settings = {"Image": self.image, "Cmd": ["find", "/left", "-mindepth", "1", "-delete"], "HostConfig": host}
            cleaner = self.docker.create_container_from_config(settings)["Id"]
            self.docker.start(cleaner)
            self.docker.wait(cleaner)
            self.remove_container(cleaner)
            self.folder.rmdir()


@contextlib.contextmanager
def running_kubelet(api, folder, image):
    """`folder` is the control plane's, and `image` any local one with a shell."""
    kubelet = Kubelet(api, folder / "kubelet", image)
    default = {"name": STORAGE_CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    api.create("storageclasses", {"metadata": default, "provisioner": "stand-in.test/folders"})
    kubelet.folder.mkdir()
    kubelet.docker.create_network(kubelet.network, internal=True, labels=kubelet.labels)
    try:
        with serving_logs(folder, kubelet.find_container) as kubelet.port:
            kubelet.watch("pods", kubelet.on_pod, fieldSelector="spec.nodeName!=")
            kubelet.watch("persistentvolumeclaims", kubelet.on_claim)
            kubelet.watch("endpointslices", kubelet.on_endpoints)
            yield kubelet
    finally:
        kubelet.stop()
    assert not kubelet.errors, f"The stand-in kubelet failed:\n{kubelet.errors[0]}"
