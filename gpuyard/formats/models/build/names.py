"""The names of a model's image, in the engine and in a registry. Pure."""

import hashlib
import re

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import (
    DOCKER_HUB,
    HUB_NAMES,
    parse_reference,
)

_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
# A name also serves as a tag, which has at most 128 characters.
_LONGEST = 128


def image_name(model: str, dockerfile: str, architecture: str = "") -> str:
    """madengine's name where Docker takes that, else the nearest valid one, with a hash to keep it apart."""
    file = dockerfile.rpartition("/")[2].replace(".Dockerfile", "")
    wanted = "_".join(filter(None, [f"ci-{model.replace('/', '_')}", file, architecture])).lower()
    if len(wanted) <= _LONGEST and re.fullmatch(_PART, wanted):
        return wanted
    return distinct(wanted, model, dockerfile, architecture)


def distinct(name: str, *identity: str) -> str:
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]
    valid = re.sub(r"[^a-z0-9]+", lambda found: found[0] if found[0] in ("_", ".") else "-", name)
    return f"{valid[: _LONGEST - 9].rstrip('._-')}-{digest}"


def checked_registry(registry: str, where: str) -> str:
    """Return HOST[/PATH], with docker.io for Docker Hub."""
    if "@" in registry:
        raise GpuyardError(f"{where}: the registry's name holds a login. Put that in credential.json instead.")
    host, slash, path = re.sub("^https?://", "", registry.strip().lower()).rstrip("/").partition("/")
    host = "docker.io" if host in ("dockerhub", *HUB_NAMES) else host
    is_host = re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?", host)
    if not is_host or (slash and not re.fullmatch(f"{_PART}(/{_PART})*", path)):
        raise GpuyardError(f'{where}: "{registry}" is not a registry. Write HOST[:PORT][/PATH], or dockerhub.')
    # Docker reads a first part without a dot or a port as an account on Docker Hub.
    prefix = "" if _names_a_host(host) else "docker.io/"
    return f"{prefix}{host}{slash}{path}"


def registry_name(registry: str, repository: str, image: str) -> str:
    """Return the image's name in a registry. `registry` is from checked_registry, `repository` from a login."""
    host, _, path = registry.partition("/")
    repository = repository.removeprefix(f"{host}/").strip("/")
    if not repository:
        if registry == "docker.io":
            raise GpuyardError(
                'Docker Hub needs a repository. Set "repository" under "dockerhub" in credential.json, '
                "or MAD_DOCKERHUB_REPO, or write --registry docker.io/ACCOUNT."
            )
        return f"{registry}/{image}"
    if host == "docker.io" and not path:
        return f"{repository}:{image}"
    return f"{host if f'{repository}/'.startswith(f'{path}/') else registry}/{repository}:{image}"


def in_registry(registry: str | None, name: str) -> str:
    """A batch manifest's registry_image is a name in that entry's registry, unless it has a host of its own."""
    if not registry or ("/" in name and _names_a_host(name.partition("/")[0])):
        return name
    host, _, path = registry.partition("/")
    return f"{host if name.startswith(f'{path}/') else registry}/{name}"


def with_variant(name: str, variant: str) -> str:
    return f"{name}_{re.sub('[^a-z0-9]+', '-', variant.lower()).strip('-')}" if variant else name


def log_name(image: str, model: str) -> str:
    """Return madengine's name for a build's log, which keeps the model's capitals."""
    stem, own = image.removeprefix("ci-"), model.replace("/", "_")
    return f"{own + stem[len(own) :] if own.isascii() and stem.startswith(own.lower()) else stem}.build.live.log"


def host_of(image: str) -> str:
    host = parse_reference(image).registry
    return "docker.io" if host == DOCKER_HUB else host


def for_docker(image: str) -> str:
    """Any spelling of an image in a registry, as the docker command takes it."""
    if not image.startswith("docker://") and "#" not in image:
        return image
    found = parse_reference(image)
    return f"{host_of(image)}/{found.name}{f'@{found.digest}' if found.digest else f':{found.tag}'}"


def pinned(image: str, digest: str) -> str:
    return f"{host_of(image)}/{parse_reference(image).name}@{digest}" if digest else for_docker(image)


def _names_a_host(part: str) -> bool:
    return part == "localhost" or bool(re.search("[.:]", part))
