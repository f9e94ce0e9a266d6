"""What a model's job needs on Kubernetes: a cluster, an image that its nodes can get, and the keys of `k8s`."""

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import DIGEST, parse_reference

from gpuyard.client.images import engine
from gpuyard.core.pod_patch import read_patch
from gpuyard.core.run import Claim, Job, Target
from gpuyard.formats.models.build import docker
from gpuyard.formats.models.build.names import for_docker, host_of, pinned
from gpuyard.formats.models.context.settings import K8sSettings
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.data.in_pod import CLAIM
from gpuyard.formats.models.model import Built
from gpuyard.log import logger
from gpuyard.target.runtimes import is_image_file


@dataclass(frozen=True)
class PodImage:
    name: str
    # No registry has it, so none is asked.
    only_here: bool = False
    # A Docker config.json, or "".
    login: str = field(default="", repr=False)


def target_for(k8s: K8sSettings, target: Target) -> Target:
    """Fill the target's gaps from the `k8s` block."""
    kubeconfig = target.kubeconfig or (k8s.kubeconfig and os.path.abspath(os.path.expanduser(k8s.kubeconfig)))
    return replace(target, host=None, kubeconfig=kubeconfig, namespace=target.namespace or k8s.namespace)


def image_for(built: Built, k8s: K8sSettings, credentials: Credentials, dry_run: bool) -> PodImage:
    name = built.registry_image or built.image
    in_engine = name.startswith("dockerd://") or DIGEST.fullmatch(name)
    name = name.removeprefix("dockerd://")
    if is_image_file(name) or not (in_engine or parse_reference(name).scheme == "docker"):
        raise GpuyardError(f"Kubernetes cannot run the file {name}. Push the image to a registry, and name it there.")
    was_built = built.image_id or (built.dockerfile and re.fullmatch("ci-[^/]*", name))
    if not built.registry_image and (in_engine or was_built):
        tag = _tagged(built, name, dry_run)
        logger.warning(
            f"{built.model.name}: the image {tag} is in no registry, so it is never pulled, and only a node "
            "that shares this machine's Docker engine has it. For any other cluster, push it with --registry."
        )
        return PodImage(tag, only_here=True)
    name = pinned(name, built.registry_digest) if built.registry_image else for_docker(name)
    login = docker.login_for(name, credentials, built.registry) if k8s.sends_login else None
    auths = {"auths": docker.with_login({}, host_of(name), login)["auths"]} if login else None
    return PodImage(name, login=json.dumps(auths) if auths else "")


def _tagged(built: Built, name: str, dry_run: bool) -> str:
    """Tag the image by its content, so that a later build does not reach a queued pod."""
    repository = "gpuyard-model" if DIGEST.fullmatch(name) else re.sub(r"(:[^:/@]+)?(@.*)?$", "", name, count=1)
    if dry_run:
        return f"{repository}:id-{built.image_id.removeprefix('sha256:')[:16] or 'DIGEST'}"
    found = engine.inspect_if_running(built.image_id or name)
    if not found:
        raise GpuyardError(
            f"{name} is not in this machine's Docker engine as it was built, and it was not pushed. "
            "Build it again, with --registry."
        )
    tag = f"{repository}:id-{found.id.removeprefix('sha256:')[:16]}"
    if not (answer := run(["docker", "tag", found.id, tag])).ok:
        raise GpuyardError(f"Could not name the image {tag}: {answer.complaint}")
    return tag


def for_k8s(job: Job, k8s: K8sSettings, only_here: bool, pull_login: str | None) -> Job:
    """Apply the `k8s` block to a job. `pull_login` names the secret that holds a PodImage's login."""
    return replace(
        job,
        resources=replace(
            job.resources,
            memory_mib=k8s.memory_mib,
            memory_limit_mib=k8s.memory_limit_mib,
            millicpus=k8s.millicpus,
            millicpus_limit=k8s.millicpus_limit,
            gpu_resource=k8s.gpu_resource,
        ),
        placement=k8s.placement,
        secrets=(*job.secrets, *filter(None, [pull_login])),
        pod=replace(
            k8s.pod,
            pull_policy="Never" if only_here else k8s.pod.pull_policy,
            pull_login=pull_login,
            claims=(Claim(k8s.data_claim, CLAIM),) if k8s.data_claim else (),
            patch=read_patch(Path(os.path.expanduser(k8s.pod_patch))) if k8s.pod_patch else {},
        ),
    )
