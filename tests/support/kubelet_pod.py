"""The life of one pod under the stand-in kubelet."""

import contextlib
import math
import threading
import time

from tests.support.kube_api import Refused
from tests.support.kubelet_container import Container, now
from tests.support.kubelet_volumes import Volumes, Waiting

# Annotations of a Namespace or a Node, so that they also reach a stand-in in another process.
MODE = "stand-in.test/mode"
ROTATE_AT = "stand-in.test/rotate-logs-at"


class Pod:
    def __init__(self, kubelet, pod):
        self.kubelet, self.api, self.latest = kubelet, kubelet.api, pod
        self.namespace, self.name, self.uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        self.folder = kubelet.folder / "pods" / self.uid
        self.volumes = Volumes(kubelet, self.folder / "volumes")
        self.inits = [Container(self, spec, True) for spec in self.spec.get("initContainers", [])]
        self.mains = [Container(self, spec, False) for spec in self.spec["containers"]]
        self.containers = self.inits + self.mains
        self.hostname = self.spec.get("hostname") or self.name[:63].rstrip("-.")
        self.wake, self.gone, self.rotate_at = threading.Event(), False, math.inf
        self.sandbox = self.ip = self._started = self._written = None
        self._phase, self._kill_at, self._facts, self._conditions, self._warned = "Pending", math.inf, {}, {}, set()
        self.thread = threading.Thread(target=self._run, daemon=True)

    @property
    def spec(self):
        return self.latest["spec"]

    def described(self):
        return self.latest | {"status": {"podIP": self.ip, "hostIP": "127.0.0.1"}}

    def warn(self, reason, message):
        if (reason, message) in self._warned:
            return
        self._warned.add((reason, message))
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": self.namespace, "name": self.name, "uid": self.uid}
        event = {"metadata": {"generateName": f"{self.name}."}, "involvedObject": about, "type": "Warning", "count": 1}
        event |= {"reason": reason, "message": message, "firstTimestamp": now(), "lastTimestamp": now()}
        with contextlib.suppress(Refused):  # The namespace is being deleted.
            self.api.create("events", event | {"source": {"component": "kubelet"}}, self.namespace)

    def write_hosts(self):
        """In place and never shorter, because containers have this very file open."""
        with self.kubelet.lock:
            if not self.sandbox:
                return
            domain = self.spec.get("subdomain")
            full_name = f"{self.hostname}.{domain}.{self.namespace}.svc.cluster.local " if domain else ""
            lines = ["127.0.0.1 localhost", "::1 ip6-localhost", f"{self.ip} {full_name}{self.hostname}"]
            lines += [f"{it['ip']} {' '.join(it['hostnames'])}" for it in self.spec.get("hostAliases", [])]
            text = "\n".join([*lines, *self.kubelet.dns_records(self.namespace), ""])
            with (self.folder / "hosts").open("r+") as file:
                file.write(text.ljust((self.folder / "hosts").stat().st_size, "\n"))

    def _run(self):
        while not self.kubelet.stopping:
            self.wake.clear()
            with self.kubelet.reporting():
                if self._step():
                    self.kubelet.forget(self)
                    return
            busy = self._kill_at < math.inf or any("waiting" in it.state for it in self.containers)
            settled = self._phase in ("Succeeded", "Failed") and "deletionTimestamp" not in self.latest["metadata"]
            self.wake.wait(30 if settled else 0.5 if busy or "activeDeadlineSeconds" in self.spec else 2)

    def _step(self):
        """Bring the pod one step on, and say whether nothing is left of it."""
        # Ahead of the mode, so that a deletion that follows a pause never completes.
        deleted = self.gone or "deletionTimestamp" in self.latest["metadata"]
        owners = (self.api.get("namespaces", self.namespace), self.api.get("nodes", self.spec["nodeName"]))
        notes = [owner["metadata"].get("annotations", {}) for owner in owners if owner]
        modes = {note.get(MODE) for note in notes}
        self.rotate_at = min((int(note[ROTATE_AT]) for note in notes if ROTATE_AT in note), default=math.inf)
        if "paused" in modes and not self.gone:
            return False
        if not self._started and not deleted:
            if "placing" in modes or self.latest["status"]["phase"] != "Pending":
                return False
            self._started, self._facts = time.monotonic(), {"startTime": now(), "hostIP": "127.0.0.1"}
            self._write_status()
        if self._started:
            if self._phase in ("Pending", "Running"):
                self._advance(deleted)
            self._write_status()
            if self._phase in ("Pending", "Running"):
                return False
            self._remove_sandbox()
        if deleted and not self.gone:
            with contextlib.suppress(Refused):  # Another pod has the name by now.
                self.api.delete(
                    "pods", self.name, self.namespace, gracePeriodSeconds=0, preconditions={"uid": self.uid}
                )
        return deleted

    def _advance(self, deleted):
        late = time.monotonic() - self._started >= self.spec.get("activeDeadlineSeconds", math.inf)
        for container in self.containers:
            container.observe(may_restart=not (deleted or late or self._kill_at < math.inf))
        if not (deleted or late or self._is_over()):
            self._start_what_is_due()
        if late and not self._is_over():
            message = "Pod was active on the node longer than the specified deadline"
            self._facts |= {"reason": "DeadlineExceeded", "message": message}
        if deleted or late or self._is_over():
            self._stop(interrupted=deleted or late)
        elif all(container.starts for container in self.mains):
            self._phase = "Running"

    def _is_over(self):
        failed_early = any(container.is_init and container.exit_code for container in self.inits)
        return failed_early or all(container.exit_code is not None for container in self.mains)

    def _start_what_is_due(self):
        if not self.sandbox:
            try:
                self.volumes.prepare(self.latest)
            except Waiting as why:
                return self.warn(why.reason, why.message)
            self._make_sandbox()
        for container in self.inits:
            container.start_if_due()
            if not (container.starts if container.is_sidecar else container.exit_code == 0):
                return
        for container in self.mains:
            container.start_if_due()

    def _stop(self, interrupted):
        """TERM to the main containers, then to the sidecars from last to first, and KILL when the grace is over."""
        grace = self.latest["metadata"].get("deletionGracePeriodSeconds", self.spec["terminationGracePeriodSeconds"])
        self._kill_at = min(self._kill_at, time.monotonic() + max(0 if self.gone else grace, 2))
        running = [container for container in self.containers if container.running]
        for container in [it for it in running if not it.is_sidecar] or running[-1:]:
            container.signal("SIGTERM")
        if time.monotonic() >= self._kill_at:
            for container in running:
                container.signal("SIGKILL")
        if not running:
            for container in self.containers if interrupted else ():
                container.give_up()
            succeeded = "reason" not in self._facts and all(container.exit_code == 0 for container in self.mains)
            self._phase = "Succeeded" if succeeded else "Failed"

    def _make_sandbox(self):
        kubelet = self.kubelet
        self.folder.mkdir(parents=True, exist_ok=True)
        # Nothing listens there, so a name that is not in `hosts` fails at once and is asked of nobody.
        for name, text in {"hosts": "", "resolv.conf": "nameserver 127.0.0.1\n", "gpu": "none"}.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        # A volume in memory keeps its files only while some container has it.
        mounts = [{"Type": "volume", "Source": name, "Target": f"/{name}"} for name in self.volumes.in_memory]
        host = {"NetworkMode": kubelet.network, "IpcMode": "shareable", "Mounts": mounts}
        settings = {"Image": kubelet.image, "Hostname": self.hostname, "Labels": kubelet.labels, "HostConfig": host}
        reaper = ["sh", "-c", "while :; do sleep 86400 & wait; done"]
        sandbox = kubelet.docker.create_container_from_config(settings | {"Cmd": reaper})["Id"]
        kubelet.docker.start(sandbox)
        (network,) = kubelet.docker.inspect_container(sandbox)["NetworkSettings"]["Networks"].values()
        self.ip, self.sandbox = network["IPAddress"], sandbox
        self._facts |= {"podIP": self.ip, "podIPs": [{"ip": self.ip}]}
        self.write_hosts()

    def _remove_sandbox(self):
        with self.kubelet.lock:
            sandbox, self.sandbox = self.sandbox, None
        for container in filter(None, [*(it.id for it in self.containers), sandbox] if sandbox else ()):
            self.kubelet.remove_container(container)
        self.volumes.release()

    def _write_status(self):
        alive = self._phase in ("Pending", "Running")
        ready = alive and all(container.running for container in self.containers if not container.is_init)
        initialized = all(it.starts if it.is_sidecar else it.exit_code == 0 for it in self.inits)
        truths = {"Initialized": initialized, "Ready": ready, "ContainersReady": ready}
        for kind, truth in (truths | {"PodReadyToStartContainers": alive and bool(self.sandbox)}).items():
            if self._conditions.get(kind, {}).get("status") != str(truth):
                self._conditions[kind] = {"type": kind, "status": str(truth), "lastTransitionTime": now()}
        status = self._facts | {"phase": self._phase, "conditions": list(self._conditions.values())}
        status["initContainerStatuses"] = [container.status() for container in self.inits]
        status["containerStatuses"] = [container.status() for container in self.mains]
        if status != self._written and not self.gone:
            try:
                change = {"metadata": {"uid": self.uid}, "status": status}
                self.api.patch("pods", f"{self.name}/status", change, self.namespace)
            except Refused:
                current = self.api.get("pods", self.name, self.namespace)
                if current and current["metadata"]["uid"] == self.uid:
                    raise
            self._written = status
