"""The secrets that a job's blobs need. Pure. Azure's code is imported only for a job that has blobs."""

from collections.abc import Iterable, Mapping, Sequence

from gpuyard.core.run import Blob, Job


def blob_secrets(blobs: Iterable[Blob], environ: Mapping[str, str]) -> tuple[str, ...]:
    """Name the variables of `environ` that open these blobs' accounts, for Job.secrets. Raises for a bad URL or key."""
    from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import access_for

    return tuple(dict.fromkeys(name for blob in blobs for name in access_for(blob.url, environ).variables))


def transfer_secrets(job: Job) -> tuple[str, ...]:
    """Return the job's secrets that are for its blobs, and that its command does not see."""
    return tuple(name for name in job.secrets if job.blobs and name in login_variables())


def login_variables() -> Sequence[str]:
    """Every variable that may open an account."""
    from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import VARIABLES

    return VARIABLES
