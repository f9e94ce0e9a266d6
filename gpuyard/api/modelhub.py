"""The Python API's client of a ModelHub service. docs/user/pipeline-runs.md describes it."""

import os
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.pipelines.modelhub import runner
from gpuyard.formats.pipelines.modelhub.credential import (
    API_KEY,
    CLIENT_ID,
    CLIENT_SECRET,
    TENANT,
    URL,
    Credential,
    checked_text,
    missing,
    setting,
)
from gpuyard.formats.pipelines.modelhub.http import Channel, check_protection
from gpuyard.formats.pipelines.read import reader, report
from gpuyard.log import logger


class ModelhubCredential:
    """Gets a token when one is first needed, and renews it. What is left out comes from the environment."""

    def __init__(
        self,
        modelhub_url: str | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        *,
        api_key: str | None = None,
    ) -> None:
        # A key that happens to be in the environment must not displace a secret that was given.
        key_names = API_KEY if client_secret is None else ()
        values = (
            _given("modelhub_url", modelhub_url, URL),
            _given("client_id", client_id, CLIENT_ID),
            _given("client_secret", client_secret, CLIENT_SECRET),
            _given("api_key", api_key, key_names),
        )
        if unset := missing(*values):
            raise GpuyardError(f"ModelhubCredential lacks values. Give them as arguments, or set {', '.join(unset)}.")
        self._credential = Credential(*values)

    def __repr__(self) -> str:
        url, client_id = self._credential.url, self._credential.client_id
        return f"<gpuyard.ModelhubCredential of {client_id or 'an API key'} at {url}>"


class PipelineManager:
    """`client_id` is the tenant. `verify_ssl` may be a CA file, and holds for the credential's requests too."""

    def __init__(
        self,
        credential: ModelhubCredential | None = None,
        client_id: str | None = None,
        verify_ssl: bool | str | Path = True,
        timeout: float = runner.TIMEOUT_S,
    ) -> None:
        credential = ModelhubCredential() if credential is None else credential
        if not isinstance(credential, ModelhubCredential):
            raise GpuyardError(f"credential takes a ModelhubCredential, not a {type(credential).__name__}.")
        self._credential = own = credential._credential
        self._tenant = _given("client_id", client_id, TENANT).strip()
        if not self._tenant:
            if not own.client_id:
                raise GpuyardError("PipelineManager lacks the tenant. Give client_id, or set CLIENT_ID.")
            self._tenant = own.client_id
            logger.warning(f"Neither client_id nor CLIENT_ID names the tenant, so it is taken to be {self._tenant}.")
        self._channel = Channel(own.url, own.secrets, verify_ssl, timeout)
        check_protection(own.url, verify_ssl)

    def __repr__(self) -> str:
        return f"<gpuyard.PipelineManager of {self._tenant} at {self._credential.url}>"

    def start_pipeline(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Validate the file, store it on the service and submit it once. Return without waiting for the run."""
        if not isinstance(path, str | os.PathLike):
            raise GpuyardError(f"start_pipeline takes the path of a file, not a {type(path).__name__}.")
        hide = self._credential.secrets.hide
        checked = reader.check(Path(path))
        if checked.pipeline is None:
            raise GpuyardError(hide(f"{os.fspath(path)} was not started.\n{report.as_text(checked)}"))
        for warning in checked.warnings:
            logger.warning(hide(f"{os.fspath(path)}{f':{warning.line}' if warning.line else ''}: {warning.message}"))
        return runner.submit(checked.pipeline, self._credential, self._channel, self._tenant)


def _given(name: str, value: str | None, variables: tuple[str, ...]) -> str:
    return setting(os.environ, variables) if value is None else checked_text(name, value)
