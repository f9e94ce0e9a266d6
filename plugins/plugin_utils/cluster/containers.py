"""The variables for containers and TCPX: what they ask of each host, and of the cluster's files."""

import os
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.cluster.containers import plugstack, tcpx
from ...module_utils.cluster.containers.layout import PLUGSTACK, Desired
from ...module_utils.cluster.containers.sources import Source
from ...module_utils.cluster.host.files import CONF_DIR, sha256_of
from ...module_utils.common.errors import GpuyardError, raise_if_any
from ...module_utils.slurm.release import Release
from .values import Values, overlay, values_of

_PACKAGES = "gpuyard_container_packages"


def runtimes_of(variables: Mapping[str, Any]) -> list[str]:
    given = set(variables["gpuyard_container_runtimes"] or ())
    return sorted(given | ({"enroot"} if "pyxis" in given else set()))


def desired_of(variables: Mapping[str, Any], groups: Collection[str], has_login: bool, base: str) -> Desired | None:
    """`base` is the folder that relative files are in. Without login hosts, people work on the controller."""
    runtimes = runtimes_of(variables)
    stack = _plugstack(variables) if "pyxis" in runtimes and not _extra_plugstack(variables) else None
    for_people = "login" in groups or ("controller" in groups and not has_login)
    if not for_people and "compute" not in groups:
        # Configless nodes get the controller's plugstack.conf.
        return Desired(plugstack=stack) if stack and "controller" in groups and variables["slurm_configless"] else None
    if not runtimes:
        return None
    errors: list[str] = []
    given = variables[_PACKAGES] or {}
    packages = {
        runtime: [_location(f"{_PACKAGES}.{runtime}", each, base, errors) for each in given[runtime]]
        for runtime in runtimes
        if given.get(runtime) is not None
    }
    scratch = variables["gpuyard_container_scratch"].rstrip("/")
    if not re.fullmatch(r"(/[A-Za-z0-9_][A-Za-z0-9_.+-]*)+", scratch):
        errors.append(
            f'gpuyard_container_scratch: found "{variables["gpuyard_container_scratch"]}". Give a folder\'s absolute '
            "path, of letters, digits and _.+-, since enroot reads it as shell text."
        )
    checksums = _checksums(variables["gpuyard_container_checksums"] or {}, errors)
    raise_if_any(errors)
    stamps = {path: [(found := os.stat(path)).st_size, found.st_mtime_ns] for path in _files(packages)}
    if len(set(map(os.path.basename, stamps))) < len(stamps):
        raise GpuyardError(f"{_PACKAGES}: two files have the same name. Keep one.")
    return Desired(runtimes, scratch, packages, checksums, stack, stamps, imports=for_people)


def with_sums(desired: Desired) -> Desired:
    """Add the sum of each file on this machine, which has to be the given one if there is any."""
    sums = dict(desired.checksums)
    for path in _files(desired.packages):
        found = sha256_of(path)
        if sums.setdefault(os.path.basename(path), found) != found:
            raise GpuyardError(f"{path}: its SHA-256 is {found}, not that in gpuyard_container_checksums. Get it anew.")
    return replace(desired, checksums=sums)


def tcpx_images(variables: Mapping[str, Any]) -> dict[str, str]:
    images = {"manager": variables["gpuyard_tcpx_manager_image"], "plugin": variables["gpuyard_tcpx_plugin_image"]}
    for key, image in images.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*", image):
            raise GpuyardError(f'gpuyard_tcpx_{key}_image: found "{image}". Give a Docker image, as REGISTRY/NAME:TAG.')
    return images


def with_pyxis(extra_files: dict[str, str], variables: Mapping[str, Any]) -> dict[str, str]:
    name = _extra_plugstack(variables)
    if name and "pyxis" in runtimes_of(variables) and isinstance(extra_files[name], str):
        return {**extra_files, name: plugstack.including(extra_files[name])}
    return extra_files


def with_tcpx(settings: Values, release: Release) -> tuple[Values, list[str]]:
    """Return slurm.conf's keys with the prolog and epilog beside the site's own, and lines to go after them."""
    ours: Values = {}
    chained = []
    for key in ("Prolog", "Epilog"):
        own = values_of(settings, key)
        # Ours first, since Slurm stops at a script that fails, and the manager has to go in any case.
        ours[key] = [tcpx.PROGRAM, *(own if release >= Release(24, 5) else ())]
        chained += [f"{tcpx.CHAINED}{key}={value}" for value in own if value not in ours[key]]
    return overlay({}, settings, ours), chained


def _plugstack(variables: Mapping[str, Any]) -> str:
    given = (value for key, value in (variables["slurm_conf_extra"] or {}).items() if key.lower() == "plugstackconfig")
    return posixpath.join(CONF_DIR, str(next(given, None) or PLUGSTACK))


def _extra_plugstack(variables: Mapping[str, Any]) -> str | None:
    name = posixpath.relpath(_plugstack(variables), CONF_DIR)
    return name if name in (variables["slurm_extra_files"] or {}) else None


def _files(packages: Mapping[str, list[str]]) -> list[str]:
    return [each for locations in packages.values() for each in locations if Source(each).kind == "file"]


def _location(where: str, given: str, base: str, errors: list[str]) -> str:
    location = given.strip()
    kind = Source(location).kind
    if kind == "file":
        location = os.path.abspath(os.path.join(base, os.path.expanduser(location)))
        if not (os.path.isfile(location) and os.access(location, os.R_OK)):
            errors.append(f"{where}: cannot read {location}. Give a file on the machine that runs Ansible.")
    elif kind == "url" and not re.fullmatch(r"https?://[^\s/\[\]@]+/\S+", location):
        # Not shown, since it may hold a password. That would reach logs, and every host's list of processes.
        errors.append(f"{where}: a URL has to be http(s)://HOST/FILE, with no user or password. Or give the file.")
    elif kind == "name" and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+~:=-]*(?<!-)", location):
        errors.append(f'{where}: found "{location}". Give a package\'s name, a URL, or a .deb or .rpm file.')
    return location


def _checksums(given: Mapping[str, Any], errors: list[str]) -> dict[str, str]:
    sums = {name: str(value).strip().lower().removeprefix("sha256:") for name, value in given.items()}
    for name, value in sums.items():
        if not re.fullmatch(r"[0-9a-f]{64}", value):
            errors.append(f'gpuyard_container_checksums.{name}: found "{value}". Give the 64 digits of `sha256sum`.')
    return sums
