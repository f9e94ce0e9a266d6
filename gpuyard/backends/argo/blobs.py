"""Blob containers, as inline volumes of the Azure Blob CSI driver. Pure.

Argo's own `azure` artifacts cannot fetch a whole container: an empty key counts as no location, and "." and "/" are
taken as prefixes that no blob has.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.azure_blobs.access import (
    access_for,
    check_container,
)

from gpuyard.core.run import Blob, Job, Run
from gpuyard.core.secrets.blobs import transfer_secrets

_DRIVER = "blob.csi.azure.com"
_PUBLIC_CLOUD = re.compile(r"https://[a-z0-9]+\.blob\.core\.windows\.net")
_CREDENTIALS = "Set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with its key or SAS token"


def endpoint(blob: Blob) -> str:
    return access_for(blob.url, {}).endpoint


def secret_names(run: Run, workflow: str) -> dict[str, str]:
    """Name the Secret of each account, by its endpoint."""
    endpoints = dict.fromkeys(endpoint(blob) for job in run.jobs for blob in job.blobs)
    return {url: f"{workflow}-blob-{number}" for number, url in enumerate(endpoints, 1)}


def volume(blob: Blob, secrets: Mapping[str, str]) -> dict[str, Any]:
    url = endpoint(blob)
    attributes = {
        "containerName": blob.container,
        "secretName": secrets[url],
        "protocol": "fuse2",
        # Otherwise only root could enter it, and for 10 s the driver would have it list as empty.
        "mountOptions": "-o allow_other --cancel-list-on-mount-seconds=0",
        **({} if _PUBLIC_CLOUD.fullmatch(url) else {"server": url}),
    }
    return {"csi": {"driver": _DRIVER, "volumeAttributes": attributes}}


def secret_data(url: str, values: Mapping[str, str]) -> dict[str, str]:
    access = access_for(url, values)
    if access.endpoint != url:
        raise GpuyardError(
            f"The connection string sends {url} to {access.endpoint}, but Argo's pods would mount {url} itself. "
            "Give that address as the blob's URL, or use the account's own connection string."
        )
    if not access.key and not access.sas:
        raise GpuyardError(f"Argo cannot mount the blobs of {url} without a credential. {_CREDENTIALS}.")
    credential = (
        {"azurestorageaccountkey": access.key} if access.key else {"azurestorageaccountsastoken": f"?{access.sas}"}
    )
    return {"azurestorageaccountname": access.account, **credential}


def faults(job: Job) -> Iterator[str]:
    for blob in job.blobs:
        try:
            endpoint(blob)
            check_container(blob.container)
        except GpuyardError as error:
            yield str(error)


def warnings(job: Job) -> Iterator[str]:
    if job.blobs:
        yield f"On Argo, blobs are mounted by the CSI driver {_DRIVER}. On a cluster without it, the pod waits forever."
    if job.blobs and not transfer_secrets(job):
        yield f"That driver needs a credential, so a submission would be refused. {_CREDENTIALS}."
    for url in dict.fromkeys(map(endpoint, job.blobs)):
        if not _PUBLIC_CLOUD.fullmatch(url):
            yield f"{url} is not in Azure's public cloud. The nodes have to reach it, and the driver may not take it."
