"""Whether the blob containers of a pipeline hold what an earlier run left in them."""

from collections.abc import Mapping

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs import versions
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import access_for

from gpuyard.client.backends import capabilities
from gpuyard.client.client import Client
from gpuyard.core import shell
from gpuyard.core.run import Blob, Target
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.formats.pipelines.run.as_run import Mapper
from gpuyard.log import logger
from gpuyard.target.work_folder import checked

# The storage may be one that only the nodes can reach, and that must not hold up the start for long.
_PATIENCE_S = 15


def key(blob: Blob, mapper: Mapper) -> str:
    return versions.key(mapper.endpoint(blob), blob.container)


def present(pipeline: Pipeline, mapper: Mapper, environ: Mapping[str, str]) -> dict[str, int]:
    """The version of each container that can be listed from here, by its key."""
    found = {}
    mounted = {key(blob, mapper): blob for stage in pipeline.stages for blob in stage.blobs}
    for name, blob in mounted.items():
        # Imported here, so that a pipeline without blobs does not wait for it to load.
        from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.service import Container

        try:
            container = Container(access_for(blob.url, environ), blob.container, _PATIENCE_S)
            # Taking each out again keeps a container of any size out of memory.
            files = (each.name for each in container.blobs() if not each.is_folder)
            found[name] = versions.version((each, container.listed.pop(each)) for each in files)
        except GpuyardError as error:
            logger.warning(
                f'the blob container "{blob.container}" cannot be listed from this machine: {error}. '
                "So --resume keeps no stage that mounts it."
            )
    return found


def as_left(before: Mapping[str, int], work: str, client: Client, target: Target) -> dict[str, int]:
    """The versions at a run's start, with its stages' uploads added. Argo's mounts leave no note of theirs."""
    if not before or not capabilities(target.backend).work_folder:
        return dict(before)
    folder = shell.path(f"{work}/{versions.NOTES}")
    reply = client.transport(target).execute(f"[ ! -d {folder} ] || find {folder} -type f -exec cat {{}} +")
    return versions.after(before, checked(reply, "read what the earlier run uploaded").decode(errors="replace"))


def doubt(blob: Blob, mapper: Mapper, left: Mapping[str, int], now: Mapping[str, int]) -> str:
    """Why a stage that mounts it is not known to be up to date, if it is not. Pure."""
    name = key(blob, mapper)
    if name not in now:
        return f'the blob container "{blob.container}" cannot be listed from here'
    if name not in left:
        return f'the earlier run has no record of what the blob container "{blob.container}" held'
    return f'the blob container "{blob.container}" has changed' if left[name] != now[name] else ""
