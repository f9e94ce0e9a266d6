"""One container of a pod, run in Docker, and its status as the kubelet writes it."""

import contextlib
import math
import re
import threading
import time
from datetime import UTC, datetime

from docker.errors import APIError, NotFound
from kubernetes.utils import parse_quantity

from tests.support.kubelet_logs import Log
from tests.support.kubelet_volumes import Waiting, contents, field

# A Node's label: the only RuntimeClass whose containers get NVIDIA's GPUs there, as on k3s.
GPU_RUNTIME = "stand-in.test/gpu-runtime"
_BAD_CONFIG = "CreateContainerConfigError"


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def expand(text, variables):
    """$$ is a dollar, $(NAME) is its value, and a name that is not defined stays as it is."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda it: "$" if it[1] is None else variables.get(it[1], it[0]), text)


def environment(api, pod, spec):
    variables, kinds = {}, {"secret": "secret", "configMap": "configmap"}
    for source in spec.get("envFrom", []):
        for key, kind in kinds.items():
            if reference := source.get(f"{key}Ref"):
                data = contents(api, pod, kind, reference, _BAD_CONFIG)
                variables |= {source.get("prefix", "") + name: value.decode() for name, value in data.items()}
    for entry in spec.get("env", []):
        name, source = entry["name"], entry.get("valueFrom")
        if not source:
            variables[name] = expand(entry.get("value", ""), variables)
        elif "fieldRef" in source:
            variables[name] = field(pod, source["fieldRef"]["fieldPath"])
        elif reference := source.get("resourceFieldRef"):
            side, resource = reference["resource"].split(".", 1)
            amount = parse_quantity(spec["resources"].get(side, {}).get(resource, 0))
            variables[name] = str(math.ceil(amount / (parse_quantity(reference.get("divisor", 1)) or 1)))
        else:
            ((key, reference),) = source.items()
            kind = kinds[key.removesuffix("KeyRef")]
            data = contents(api, pod, kind, reference, _BAD_CONFIG)
            if reference["key"] in data:
                variables[name] = data[reference["key"]].decode()
            elif not reference.get("optional"):
                where = f"{key[0].upper()}{key[1:-6]} {pod['metadata']['namespace']}/{reference['name']}"
                raise Waiting(_BAD_CONFIG, f"couldn't find key {reference['key']} in {where}")
    return variables


class Container:
    def __init__(self, pod, spec, is_init):
        self.pod, self.spec, self.name, self.docker = pod, spec, spec["name"], pod.kubelet.docker
        self.is_sidecar = is_init and spec.get("restartPolicy") == "Always"
        self.is_init = is_init and not self.is_sidecar
        self.state = {"waiting": {"reason": "PodInitializing" if "initContainers" in pod.spec else "ContainerCreating"}}
        self.last_state, self.id, self.image_id, self.starts = {}, None, "", 0
        self.log = self.previous_log = self._outcome = self._pull_failed_at = None
        self._not_before, self._signalled = 0, set()

    @property
    def running(self):
        return "running" in self.state

    @property
    def exit_code(self):
        return self.state.get("terminated", {}).get("exitCode")

    def status(self):
        status = {"name": self.name, "image": self.spec["image"], "imageID": self.image_id, "state": self.state}
        status |= {"lastState": self.last_state, "restartCount": max(self.starts - 1, 0), "started": self.running}
        status["ready"] = self.exit_code == 0 if self.is_init else self.running
        return status | ({"containerID": f"docker://{self.id}"} if self.id else {})

    def observe(self, may_restart):
        """Take note of an exit. Only the pod's thread changes `state`, so that each status is of one moment."""
        if not self._outcome:
            return
        self.state, self._outcome = {"terminated": self._outcome}, None
        policy = "Always" if self.is_sidecar else self.pod.spec["restartPolicy"]
        if may_restart and policy != "Never" and (self.exit_code or (policy == "Always" and not self.is_init)):
            delay = min(10 * 2 ** (self.starts - 2), 300) if self.starts > 1 else 0
            self.last_state, self.previous_log, self._not_before = self.state, self.log, time.monotonic() + delay
            self.state = {"waiting": {"reason": "CrashLoopBackOff", "message": f"back-off {delay}s restarting"}}

    def start_if_due(self):
        if "waiting" not in self.state or time.monotonic() < self._not_before:
            return
        try:
            self._start()
        except Waiting as why:
            self.state = {"waiting": {"reason": why.reason, "message": why.message}}
            self._not_before = time.monotonic() + 1
            self.pod.warn("Failed", f"Error: {why.message}")

    def signal(self, name):
        if self.running and name not in self._signalled:
            self._signalled.add(name)
            with contextlib.suppress(APIError):  # It has just ended.
                self.docker.kill(self.id, name)

    def give_up(self):
        """For a container that is not running when its pod is stopped."""
        if "waiting" in self.state:
            message = "The container could not be located when the pod was terminated"
            unknown = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "message": message}}
            self.state = self.last_state or unknown

    def _image(self):
        name = self.spec["image"]
        try:
            return self.docker.inspect_image(name)
        except APIError as error:
            if not isinstance(error, NotFound) or re.search(r"\s|^[^/:]*[A-Z]", name):
                raise Waiting("InvalidImageName", f'Failed to apply default image tag "{name}"') from None
        if self.spec["imagePullPolicy"] == "Never":
            raise Waiting("ErrImageNeverPull", f'Container image "{name}" is not present with pull policy of Never')
        self._pull_failed_at = self._pull_failed_at or time.monotonic()
        if time.monotonic() - self._pull_failed_at > 3:
            raise Waiting("ImagePullBackOff", f'Back-off pulling image "{name}"')
        raise Waiting("ErrImagePull", f'failed to pull and unpack image "{name}": not found')

    def _settings(self, image, message_file):
        pod, spec = self.pod, self.spec
        variables = environment(pod.api, pod.described(), spec)
        security = pod.spec.get("securityContext", {}) | spec.get("securityContext", {})
        user = str(security.get("runAsUser", image["Config"].get("User") or ""))
        if security.get("runAsNonRoot") and user.split(":")[0] in ("", "0", "root"):
            raise Waiting(_BAD_CONFIG, "container has runAsNonRoot and image will run as root")
        if "runAsGroup" in security:
            user = f"{user.split(':')[0] or 0}:{security['runAsGroup']}"
        mounts = [
            pod.volumes.mount(mount, mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables))
            for mount in spec.get("volumeMounts", [])
        ]
        files = {f"/etc/{name}": pod.folder / name for name in ("hosts", "resolv.conf")}
        files[spec["terminationMessagePath"]] = message_file
        files |= dict.fromkeys(self._gpu_files(), pod.folder / "gpu")
        mounts += [{"Type": "bind", "Source": str(source), "Target": target} for target, source in files.items()]
        memory = int(parse_quantity(spec.get("resources", {}).get("limits", {}).get("memory", 0)))
        groups = [*security.get("supplementalGroups", []), *([security["fsGroup"]] if "fsGroup" in security else [])]
        sandbox = f"container:{pod.sandbox}"
        return {
            "Image": image["Id"],
            "Entrypoint": [expand(word, variables) for word in spec.get("command", [])] or None,
            "Cmd": [expand(word, variables) for word in spec.get("args", [])] or None,
            "Env": [f"{name}={value}" for name, value in variables.items()],
            "WorkingDir": spec.get("workingDir", ""),
            "User": user,
            "Labels": pod.kubelet.labels,
            "HostConfig": {
                "NetworkMode": sandbox,
                "IpcMode": sandbox,
                "PidMode": sandbox if pod.spec.get("shareProcessNamespace") else "",
                "Mounts": mounts,
                "Memory": memory,
                "MemorySwap": memory,
                "GroupAdd": [str(group) for group in groups],
                "CapDrop": security.get("capabilities", {}).get("drop", []),
                "ReadonlyRootfs": security.get("readOnlyRootFilesystem", False),
                "LogConfig": {"Type": "none"},
            },
        }

    def _gpu_files(self):
        """Plain files, where the device plugin and the runtime put the devices and the driver's library."""
        pod, limits = self.pod, self.spec.get("resources", {}).get("limits", {})
        nvidia, amd = (range(int(limits.get(f"{vendor}.com/gpu", 0))) for vendor in ("nvidia", "amd"))
        found = ["/dev/kfd", *(f"/dev/dri/renderD{128 + number}" for number in amd)] if amd else []
        # A test that has ended may have removed the node.
        if nvidia and (node := pod.api.get("nodes", pod.spec["nodeName"])):
            needed = node["metadata"]["labels"].get(GPU_RUNTIME)
            if needed in (None, pod.spec.get("runtimeClassName")):
                found += ["/dev/nvidiactl", "/usr/lib64/libcuda.so.1", *(f"/dev/nvidia{number}" for number in nvidia)]
        return found

    def _start(self):
        image, message_file = self._image(), self.pod.folder / f"{self.name}.message"
        message_file.write_bytes(b"")
        message_file.chmod(0o666)
        try:
            self.id = self.docker.create_container_from_config(self._settings(image, message_file))["Id"]
        except APIError as error:
            raise Waiting("CreateContainerError", str(error.explanation)) from None
        self.image_id, self.starts, self.log = image["Id"], self.starts + 1, Log(self.pod.rotate_at)
        # Not Docker's own log, which changes bytes that are not UTF-8.
        output = self.docker.attach(self.id, stream=True, demux=True)
        try:
            self.docker.start(self.id)
        except APIError as error:
            output.close()
            self._ended({"exitCode": 128, "reason": "StartError", "message": str(error.explanation)}, now())
            self.observe(may_restart=True)
        else:
            self.state = {"running": {"startedAt": now()}}
            threading.Thread(target=self._follow, args=(output, message_file, now()), daemon=True).start()

    def _follow(self, output, message_file, started):
        outcome = {"exitCode": 137, "reason": "ContainerStatusUnknown"}
        with contextlib.suppress(OSError):  # Docker's errors too: the container was removed under us.
            for out, err in output:
                self.log.write(out is None, err if out is None else out)
            code = self.docker.wait(self.id, timeout=None)["StatusCode"]
            killed = code and self.docker.inspect_container(self.id)["State"]["OOMKilled"]
            outcome = {"exitCode": code, "reason": "OOMKilled" if killed else "Error" if code else "Completed"}
            message = message_file.read_bytes()[-4096:]
            if code and not message and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
                message = b"".join(self.log.read(tail=80))[-2048:]
            if message:
                outcome["message"] = message.decode(errors="replace")
        self._ended(outcome, started)

    def _ended(self, outcome, started):
        finished = self.id
        self.log.close()
        self._outcome = outcome | {"startedAt": started, "finishedAt": now(), "containerID": f"docker://{finished}"}
        self.pod.wake.set()
        self.pod.kubelet.remove_container(finished)
