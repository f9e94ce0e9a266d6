"""The stand-in kubelet's volumes, and a provisioner that gives each claim a folder."""

import base64
import os
import re
import tempfile
from pathlib import Path

from kubernetes.utils import parse_quantity

STORAGE_CLASS = "standard"
_READ_ONLY = ("secret", "configMap", "downwardAPI", "projected")


class Waiting(Exception):
    """Why a container cannot start yet, in the kubelet's words."""

    def __init__(self, reason, message):
        super().__init__(message)
        self.reason, self.message = reason, message


def field(pod, path):
    if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return pod["metadata"].get(match[1], {}).get(match[2], "")
    section, key = path.split(".")
    value = pod[section].get(key, "")
    return "\n".join(f'{k}="{v}"' for k, v in sorted(value.items())) if isinstance(value, dict) else str(value)


def contents(api, pod, kind, reference, reason):
    """Give the keys of a Secret or ConfigMap as bytes."""
    name = reference.get("name") or reference["secretName"]
    found = api.get(f"{kind}s", name, pod["metadata"]["namespace"])
    if not found:
        if reference.get("optional"):
            return {}
        raise Waiting(reason, f'{kind} "{name}" not found')
    decode = base64.b64decode if kind == "secret" else str.encode
    binary = {key: base64.b64decode(value) for key, value in found.get("binaryData", {}).items()}
    return binary | {key: decode(value) for key, value in found.get("data", {}).items()}


class Volumes:
    """One pod's. `sources` maps each volume's name to a path, or to the name of a Docker volume in memory."""

    def __init__(self, kubelet, folder):
        self.kubelet, self.api, self.folder = kubelet, kubelet.api, folder
        self.sources, self.read_only, self.exclusive_claims = {}, set(), set()

    def prepare(self, pod):
        for volume in pod["spec"].get("volumes", []):
            name, kind = volume["name"], next(key for key in volume if key != "name")
            if name in self.sources:
                continue
            try:
                self.sources[name] = self._make(pod, name, kind, volume[kind])
            except Waiting as why:
                raise Waiting(why.reason, f'MountVolume.SetUp failed for volume "{name}" : {why}') from None
            if kind in _READ_ONLY or volume[kind].get("readOnly"):
                self.read_only.add(name)

    @property
    def in_memory(self):
        return [source for source in self.sources.values() if isinstance(source, str)]

    def mount(self, wanted, sub_path):
        source = self.sources[wanted["name"]]
        if sub_path and isinstance(source, str):
            raise Waiting("CreateContainerConfigError", "the stand-in kubelet has no subPath in a Memory volume")
        if sub_path:
            root, source = source, (source / sub_path).resolve()
            if not source.is_relative_to(root.resolve()):
                raise Waiting("CreateContainerConfigError", f"subPath {sub_path} leaves its volume")
            for path in (*reversed(source.parents), source):
                if not path.exists():
                    _folder(path, root.stat().st_mode & 0o7777)
        # Docker would fill an empty volume with what the image has at that path.
        in_memory = {"Type": "volume", "VolumeOptions": {"NoCopy": True}}
        return (in_memory if isinstance(source, str) else {"Type": "bind"}) | {
            "Source": str(source),
            "Target": os.path.join("/", wanted["mountPath"]),
            "ReadOnly": wanted.get("readOnly", False) or wanted["name"] in self.read_only,
        }

    def release(self):
        for name in self.in_memory:
            self.kubelet.docker.remove_volume(name, force=True)
        self.sources, self.exclusive_claims = {}, set()

    def _make(self, pod, name, kind, settings):
        if kind == "emptyDir" and settings.get("medium") == "Memory":
            size = f",size={int(parse_quantity(settings['sizeLimit']))}" if "sizeLimit" in settings else ""
            options = {"type": "tmpfs", "device": "tmpfs", "o": f"mode=1777{size}"}
            return self.kubelet.docker.create_volume(driver_opts=options, labels=self.kubelet.labels)["Name"]
        if kind == "emptyDir":
            return _folder(self.folder / name, 0o777)
        if kind == "hostPath":
            return self._host_path(pod, settings)
        if kind == "persistentVolumeClaim":
            return self._claim(pod, settings["claimName"])
        if kind not in _READ_ONLY:
            raise Waiting("FailedMount", f"the stand-in kubelet has no {kind} volumes")
        sources = settings.get("sources", []) if kind == "projected" else [{kind: settings}]
        files = [file for source in sources for file in self._files(pod, *next(iter(source.items())))]
        group = pod["spec"].get("securityContext", {}).get("fsGroup")
        return _project(self.folder / name, files, settings.get("defaultMode", 0o644), group)

    def _files(self, pod, kind, source):
        if kind == "serviceAccountToken":
            # Pods cannot reach the API server, which is on loopback.
            return [(source, b"no-token")]
        if kind == "downwardAPI":
            return [(item, field(pod, item["fieldRef"]["fieldPath"]).encode()) for item in source.get("items", [])]
        data = contents(self.api, pod, kind.lower(), source, "FailedMount")
        items = source.get("items") or [{"key": key, "path": key} for key in data]
        for item in items:
            if item["key"] not in data and not source.get("optional"):
                raise Waiting("FailedMount", f"references non-existent {kind.lower()} key: {item['key']}")
        return [(item, data[item["key"]]) for item in items if item["key"] in data]

    def _host_path(self, pod, settings):
        """Pods see this machine's temporary folders, where tests keep their files. The rest is the node's own."""
        path, kind = Path(settings["path"]), settings.get("type", "")
        if Path(tempfile.gettempdir()) not in path.parents:
            path = self.kubelet.folder / "nodes" / pod["spec"]["nodeName"] / settings["path"].lstrip("/")
        if not path.exists() and kind in ("", "DirectoryOrCreate"):
            _folder(path, 0o755)
        if not path.exists() and kind == "FileOrCreate":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        wanted = "directory" if kind.startswith("Directory") else "file"
        if kind and not (path.is_dir() if wanted == "directory" else path.is_file()):
            raise Waiting("FailedMount", f"hostPath type check failed: {settings['path']} is not a {wanted}")
        return path

    def _claim(self, pod, name):
        claim = self.api.get("persistentvolumeclaims", name, pod["metadata"]["namespace"])
        if not claim or claim["status"]["phase"] != "Bound":
            raise Waiting("FailedMount", f"PVC {name} is not bound")
        volume = self.api.get("persistentvolumes", claim["spec"]["volumeName"])
        if claim["spec"]["accessModes"] == ["ReadWriteOnce"]:
            with self.kubelet.lock:
                for other in self.kubelet.pods.values():
                    elsewhere = other.spec["nodeName"] != pod["spec"]["nodeName"]
                    if elsewhere and volume["metadata"]["name"] in other.volumes.exclusive_claims:
                        raise Waiting("FailedAttachVolume", "Multi-Attach error: the volume is used on another node")
                self.exclusive_claims.add(volume["metadata"]["name"])
        if "hostPath" not in volume["spec"]:
            raise Waiting("FailedMount", "the stand-in kubelet mounts only PersistentVolumes of the kind hostPath")
        folder = self._host_path(pod, volume["spec"]["hostPath"])
        if "fsGroup" in pod["spec"].get("securityContext", {}):
            # Only root could give it to that group.
            folder.chmod(0o777)
        return folder


def _folder(path, mode):
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(mode)
    return path


def _project(folder, files, default_mode, group):
    """Lay files out behind symbolic links as the kubelet does, which a careless `cp` or `tar` trips over."""
    data = _folder(_folder(folder, 0o755) / "..2000_01_01_00_00_00.0", 0o755)
    for item, content in files:
        path, mode = data / item["path"], item.get("mode", default_mode)
        _folder(path.parent, 0o755)
        path.write_bytes(content)
        if group is not None and os.geteuid() == 0:
            os.chown(path, -1, group)
        path.chmod(mode if group is None else mode | (0o440 if os.geteuid() == 0 else 0o444))
    (folder / "..data").symlink_to(data.name)
    for path in data.iterdir():
        (folder / path.name).symlink_to(f"..data/{path.name}")
    return folder


def provision(kubelet, claim):
    """Like a new disk, a claim is not for every user to write to."""
    spec, metadata = claim["spec"], claim["metadata"]
    name = f"pvc-{metadata['uid']}"
    if spec.get("storageClassName") != STORAGE_CLASS or spec.get("volumeName"):
        return
    if not kubelet.api.get("persistentvolumes", name):
        volume = {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "storageClassName": STORAGE_CLASS,
            "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
            "hostPath": {"path": str(_folder(kubelet.folder / "claims" / name, 0o755))},
        }
        kubelet.api.create("persistentvolumes", {"metadata": {"name": name}, "spec": volume})
