"""Store a pipeline on a ModelHub service, and submit it at most once."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import retries
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.pipelines.modelhub.credential import Credential
from gpuyard.formats.pipelines.modelhub.http import Channel, Reply, repeated
from gpuyard.log import logger

_FAILED = ("error", "failed", "failure")


def pipelines_url(url: str, tenant: str) -> str:
    return f"{url}/modelhub/api/v2/client/{_segment(tenant.strip())}/pipelines"


def search_url(pipelines: str, name: str) -> str:
    return f"{pipelines}/search?name={quote(name, safe='', errors='replace')}"


def submit_body(url: str, client_id: str, client_secret: str) -> dict[str, str]:
    return {"modelhub_base_url": url, "modelhub_client_id": client_id, "modelhub_client_secret": client_secret}


class Service:
    def __init__(self, credential: Credential, channel: Channel, tenant: str) -> None:
        self._credential = credential
        self._channel = channel
        self._url = pipelines_url(credential.url, tenant)
        self._hide = credential.secrets.hide

    def start(self, body: Mapping[str, Any]) -> dict[str, Any]:
        name = body["name"]
        try:
            found = self._find(name)
            pipeline_id = self._create(body) if found is None else self._update(found, body)
            reply = self._submit(name, pipeline_id)
        except GpuyardError as error:
            words = self._hide(str(error))
        else:
            return {
                "backend": "modelhub",
                "name": self._hide(name),
                "pipeline_id": self._hide(pipeline_id),
                "created": found is None,
                "reply": self._credential.secrets.hide_within(reply),
            }
        # Raised out here, so that it does not keep the words from before they were hidden.
        raise GpuyardError(words)

    def _find(self, name: str) -> str | None:
        url = search_url(self._url, name)
        reply = self._call("GET", url, None, lambda reply: reply.worth_repeating)
        if reply.status == 404:
            return None
        pipeline_id = _id_in(reply)
        if pipeline_id is None:
            raise _failure(f"look up pipeline {name!r}", f"GET {url}", reply)
        other = reply.value.get("name")
        if isinstance(other, str) and _letters(other) != _letters(name):
            raise GpuyardError(
                f"Asked for pipeline {name!r}, ModelHub found {other!r}, which was left as it is. "
                "Nothing was submitted. Give yours a name that is not part of another's."
            )
        return pipeline_id

    def _update(self, pipeline_id: str, body: Mapping[str, Any]) -> str:
        url = f"{self._url}/{_segment(pipeline_id)}"
        reply = self._call("PUT", url, body, lambda reply: reply.worth_repeating)
        updated = _id_in(reply)
        if updated is None:
            raise _failure(f"update pipeline {body['name']!r}", f"PUT {url}", reply)
        return updated

    def _create(self, body: Mapping[str, Any]) -> str:
        reply = self._call("POST", self._url, body, lambda reply: reply.refused and reply.worth_repeating)
        if (created := _id_in(reply)) is not None:
            return created
        if reply.refused and reply.status != 409:
            raise _failure(f"create pipeline {body['name']!r}", f"POST {self._url}", reply)
        # The first request may yet take effect, and a second would then make a twin.
        for failures in range(1, retries.TRIES):
            retries.pause(failures)
            if (found := self._find(body["name"])) is not None:
                # Someone else may have made it, from another file.
                return self._update(found, body)
        raise GpuyardError(
            f"ModelHub did not confirm that it created pipeline {body['name']!r}, and does not find it. "
            f"POST {self._url}: {reply.words}. Nothing was submitted, so you can start it again."
        )

    def _submit(self, name: str, pipeline_id: str) -> Any:
        url, credential = f"{self._url}/{_segment(pipeline_id)}/submit", self._credential
        body = submit_body(credential.url, credential.client_id, credential.client_secret)
        unknown = f"It is not known whether ModelHub started pipeline {name!r} (id {pipeline_id})."
        advice = "Look at the pipeline's runs in ModelHub before you start it again, or it may run twice."
        try:
            reply = self._call("POST", url, body, lambda reply: not reply.may_have_arrived)
        except KeyboardInterrupt:
            logger.warning(self._hide(f"{unknown} {advice}"))
            raise
        if reply.refused:
            raise _failure(f"submit pipeline {name!r} (id {pipeline_id})", f"POST {url}", reply)
        # A gateway's sign-in page comes with a 200 too.
        if not reply.ok or (reply.value is None and not reply.empty) or _tells_of_failure(reply.value):
            raise GpuyardError(f"{unknown} POST {url}: {reply.words}. The request was not repeated. {advice}")
        return reply.value

    def _call(self, method: str, url: str, body: Any, again: Callable[[Reply], bool]) -> Reply:
        renewed = False

        def attempt() -> Reply:
            nonlocal renewed
            headers = self._credential.headers(self._channel)
            reply = self._channel.send(method, url, headers, body)
            if reply.status != 401 or renewed or self._credential.api_key:
                return reply
            renewed = True
            return self._channel.send(method, url, self._credential.headers(self._channel, headers), body)

        return repeated(attempt, again)


def _failure(aim: str, request: str, reply: Reply) -> GpuyardError:
    if reply.ok:
        advice = "A reply in JSON with a pipeline_id was expected: check ModelHub's URL."
    elif reply.status in (401, 403):
        advice = "Check the credential, and that it may act for this CLIENT_ID."
    elif reply.status == 404:
        advice = "Check ModelHub's URL and CLIENT_ID."
    elif reply.worth_repeating:
        advice = "Check the service, and start it again."
    else:
        advice = "Correct what the reply names, and start it again."
    return GpuyardError(f"Could not {aim}. {request}: {reply.words}. No run was started. {advice}")


def _id_in(reply: Reply) -> str | None:
    found = reply.value.get("pipeline_id") if reply.ok and isinstance(reply.value, dict) else None
    return str(found) if type(found) in (str, int) and str(found).strip() and str(found).isprintable() else None


def _tells_of_failure(value: Any) -> bool:
    if not isinstance(value, dict):
        return value is False
    state = str(value.get("status")).lower()
    return bool(value.get("error") or value.get("errors")) or value.get("success") is False or state in _FAILED


def _segment(text: str) -> str:
    # "." and ".." would be taken as steps in the path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


def _letters(name: str) -> str:
    """Reduce a name for comparison, since the service may store it in another form, such as my-pipeline."""
    return "".join(filter(str.isalnum, name.casefold()))
