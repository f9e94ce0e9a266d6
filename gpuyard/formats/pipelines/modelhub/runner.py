"""Start a pipeline on a ModelHub service. docs/user/pipeline-runs.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.secrets.names import is_secret
from gpuyard.formats.pipelines.modelhub.body import pipeline_body
from gpuyard.formats.pipelines.modelhub.credential import (
    API_KEY,
    CLIENT_ID,
    CLIENT_SECRET,
    TENANT,
    TOKEN_PATH,
    URL,
    Credential,
    missing,
    setting,
    token_form,
)
from gpuyard.formats.pipelines.modelhub.http import Channel, check_protection, checked_url
from gpuyard.formats.pipelines.modelhub.redaction import HIDDEN, Secrets
from gpuyard.formats.pipelines.modelhub.service import Service, pipelines_url, search_url, submit_body
from gpuyard.formats.pipelines.pipeline import Pipeline
from gpuyard.log import captured_warnings, logger

TIMEOUT_S = 30


def start(
    pipeline: Pipeline,
    environ: Mapping[str, str],
    dry_run: bool,
    verify_tls: bool | str | Path = True,
    timeout_s: float = TIMEOUT_S,
    pyproject: str | Path | None = None,
) -> dict[str, Any]:
    """Return JSON for the user. A dry run's has the requests, without secrets. `verify_tls` may be a CA file."""
    url, client_id, secret, api_key, tenant = (
        setting(environ, names) for names in (URL, CLIENT_ID, CLIENT_SECRET, API_KEY, TENANT)
    )
    unset = missing(url, client_id, secret, api_key) + ([] if tenant else [TENANT[-1]])
    if not dry_run:
        if unset:
            raise GpuyardError(f"ModelHub needs variables that are not set. Set {', '.join(unset)}.")
        credential = Credential(url, client_id, secret, api_key)
        channel = Channel(credential.url, credential.secrets, verify_tls, timeout_s)
        check_protection(credential.url, verify_tls)
        return submit(pipeline, credential, channel, tenant, pyproject)

    if url:
        url = checked_url(url)
        check_protection(url, verify_tls)
    secrets = Secrets()
    # Also those that lose to another name: a file may repeat any of them.
    for name in (*CLIENT_SECRET, *API_KEY):
        secrets.add(setting(environ, (name,)))
    body = secrets.hide_within(_body(pipeline, secrets, pyproject))
    if not api_key:
        client_id, secret = client_id or CLIENT_ID[-1], HIDDEN
    return {
        "backend": "modelhub",
        "name": body["name"],
        "dry_run": True,
        # Their names stand in the requests in place of their values.
        "unset": unset,
        "requests": _requests(body, url or URL[-1], tenant or TENANT[-1], client_id.strip(), bool(secret), api_key),
    }


def submit(
    pipeline: Pipeline,
    credential: Credential,
    channel: Channel,
    tenant: str,
    pyproject: str | Path | None = None,
) -> dict[str, Any]:
    body = _body(pipeline, credential.secrets, pyproject)
    if not credential.client_id or not credential.client_secret:
        logger.warning("The API key is not passed on, so stages get no MODELHUB_CLIENT_ID and MODELHUB_CLIENT_SECRET.")
    return Service(credential, channel, tenant).start(body)


def _body(pipeline: Pipeline, secrets: Secrets, pyproject: str | Path | None) -> Mapping[str, Any]:
    """Return the request's body, and from now on hide its secret params, which the service may repeat."""
    for value in {value for stage in pipeline.stages for name, value in stage.params.items() if is_secret(name, value)}:
        secrets.add(value)
    with captured_warnings() as warnings:
        body = pipeline_body(pipeline, pyproject)
    for warning in warnings:
        logger.warning(secrets.hide(warning))
    return body


def _requests(
    body: Mapping[str, Any], url: str, tenant: str, client_id: str, has_secret: bool, api_key: str
) -> list[dict[str, Any]]:
    headers = {"X-API-Key": HIDDEN} if api_key else {"Authorization": f"Bearer {HIDDEN}"}
    pipelines = pipelines_url(url, tenant)
    token = {"method": "POST", "url": url + TOKEN_PATH, "form": token_form(client_id, HIDDEN)}
    submitted = submit_body(url, client_id, HIDDEN if has_secret else "")
    return [
        *([] if api_key else [token]),
        {"method": "GET", "url": search_url(pipelines, body["name"]), "headers": headers},
        {
            "method": "POST",
            "url": pipelines,
            "headers": headers,
            "json": body,
            "instead_if_found": {"method": "PUT", "url": f"{pipelines}/PIPELINE_ID"},
        },
        {"method": "POST", "url": f"{pipelines}/PIPELINE_ID/submit", "headers": headers, "json": submitted},
    ]
