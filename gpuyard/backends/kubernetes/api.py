"""One namespace of an API server, in plain dicts. The official client brings the credentials and the connection."""

import contextlib
import functools
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlencode

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes.credentials import client_for
from gpuyard.core.request import NotAnswered
from gpuyard.core.run import Target
from gpuyard.log import logger

Object = dict[str, Any]

_GROUPS = {"jobs": "apis/batch/v1", "workflows": "apis/argoproj.io/v1alpha1"}
# What is in no namespace.
_PATHS = {
    "nodes": "api/v1/nodes",
    "storageclasses": "apis/storage.k8s.io/v1/storageclasses",
    "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "openapi": "openapi/v3",
}
_CONNECT_S, _READ_S = 10, 90
_PAGE = 500


class Refused(GpuyardError):
    """The server has answered, and has not done it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def plural(manifest: Mapping[str, Any]) -> str:
    return f"{manifest['kind'].lower()}s"


class Api:
    """`kind` is a plural such as "pods". Each method raises Refused or NotAnswered."""

    def __init__(self, client: Any, namespace: str) -> None:
        self._client = client
        self.namespace = namespace
        # The server's time at its last answer, since our own clock may be wrong.
        self.now = 0.0

    def create(self, manifest: Mapping[str, Any]) -> Object:
        """Return the object. One of that name that exists is taken for ours, since names hold the run's id."""
        kind, name = plural(manifest), manifest["metadata"]["name"]
        try:
            return self._json("POST", kind, "", {"fieldValidation": "Strict"}, manifest)
        except Refused as error:
            # A quota is checked before the name is.
            with contextlib.suppress(Refused):
                if error.status in (403, 409) and (found := self.get(kind, name)):
                    return found
            raise

    def try_out(self, manifest: Mapping[str, Any]) -> Object:
        """Return the object as the server would store it, with its defaults and its webhooks' changes."""
        return self._json("POST", plural(manifest), "", {"fieldValidation": "Strict", "dryRun": "All"}, manifest)

    def openapi(self) -> Object:
        """The schemas of pods and the other core objects, which every user may read."""
        return self._json("GET", "openapi", "api/v1")

    def get(self, kind: str, name: str) -> Object | None:
        try:
            return self._json("GET", kind, name)
        except Refused as error:
            if error.status == 404:
                return None
            raise

    def find(self, kind: str, labels: str = "", fields: str = "") -> list[Object]:
        """`labels` and `fields` are selectors, as kubectl takes them."""
        found: list[Object] = []
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(_PAGE)}
        while True:
            page = self._json("GET", kind, "", query)
            found += page.get("items") or ()
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return found

    def patch(self, kind: str, name: str, change: Mapping[str, Any]) -> Object:
        """A JSON merge patch."""
        return self._json("PATCH", kind, name, {"fieldValidation": "Strict"}, change)

    def delete(self, kind: str, name: str) -> None:
        """Delete an object with all that it owns. One that is gone already is no error."""
        try:
            self._json("DELETE", kind, name, {"propagationPolicy": "Background"})
        except Refused as error:
            if error.status != 404:
                raise

    def log(self, pod: str, container: str, **options: str) -> Iterator[bytes]:
        """Open a container's log now, and return its parts. `options` are the API's, such as follow="true"."""
        response = self._open("GET", "pods", f"{pod}/log", {"container": container, **options})

        def parts() -> Iterator[bytes]:
            with self._connection(), contextlib.closing(response):
                yield from response.stream(1 << 16)

        return parts()

    def may_execute(self) -> bool:
        action = {"namespace": self.namespace, "verb": "get", "resource": "pods", "subresource": "exec"}
        try:
            review = self._json("POST", "selfsubjectaccessreviews", "", {}, {"spec": {"resourceAttributes": action}})
        except Refused:
            return False
        return bool(review["status"]["allowed"])

    def execute(self, pod: str, container: str, command: Sequence[str]) -> Iterator[bytes]:
        """Start a command in a container now, and return the parts of its output. The last raises if it fails."""
        import websocket
        from kubernetes.stream import ws_client

        query = urlencode({"container": container, "stdout": "true", "stderr": "true", "command": command}, doseq=True)
        url = f"ws{self._url('pods', f'{pod}/exec').removeprefix('http')}?{query}"
        headers = self._login() | {"sec-websocket-protocol": "v4.channel.k8s.io"}
        opener: Any = ws_client
        try:
            with self._connection():
                socket = opener.create_websocket(self._client.configuration, url, headers)
        except websocket.WebSocketException as error:
            raise Refused(f"Kubernetes refused to run a command in {pod}.", getattr(error, "status_code", 0)) from None
        socket.settimeout(_READ_S)

        def parts() -> Iterator[bytes]:
            stderr = b""
            with self._connection(), contextlib.closing(socket), contextlib.suppress(websocket.WebSocketException):
                # A message's first byte tells the output from the errors and the final status.
                while message := socket.recv():
                    if message[0] == 1:
                        yield message[1:]
                    elif message[0] == 2:
                        stderr = (stderr + message[1:])[:500]
                    elif message[1:]:
                        if (status := json.loads(message[1:]))["status"] == "Success":
                            return
                        detail = stderr.decode(errors="replace").strip() or status.get("message")
                        raise GpuyardError(f"A command in the pod {pod} failed: {detail}")
            raise NotAnswered(f"The connection to the pod {pod} broke off.")

        return parts()

    def _url(self, kind: str, name: str) -> str:
        path = _PATHS.get(kind) or f"{_GROUPS.get(kind, 'api/v1')}/namespaces/{quote(self.namespace)}/{kind}"
        return f"{self._client.configuration.host.rstrip('/')}/{path}/{quote(name)}".rstrip("/")

    def _login(self) -> dict[str, str]:
        """This also renews a token that has expired."""
        settings = self._client.configuration.auth_settings().values()
        return {each["key"]: each["value"] for each in settings if each["value"]}

    def _json(self, method: str, kind: str, name: str, query: Mapping[str, str] = {}, body: object = None) -> Object:
        response = self._open(method, kind, name, query, body)
        with self._connection():
            data = response.data
        try:
            return dict(json.loads(data))
        except (TypeError, ValueError):
            raise NotAnswered(f"{self._client.configuration.host} does not answer as Kubernetes does.") from None

    def _open(self, method: str, kind: str, name: str, query: Mapping[str, str], body: object = None) -> Any:
        import urllib3

        configuration = self._client.configuration
        headers = {
            "User-Agent": "gpuyard",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            **self._login(),
        }
        with self._connection():
            # The client's typed calls differ between its releases, and drop the fields that a release does not know.
            response = self._client.rest_client.pool_manager.request(
                method,
                f"{self._url(kind, name)}?{urlencode({key: value for key, value in query.items() if value})}",
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                preload_content=False,
                retries=False,
                timeout=urllib3.Timeout(connect=_CONNECT_S, read=_READ_S),
            )
            logger.debug(f"{method} {self._url(kind, name)}: {response.status}")
            with contextlib.suppress(KeyError, ValueError):
                self.now = parsedate_to_datetime(response.headers["Date"]).timestamp()
            if 200 <= response.status < 300:
                return response
            message = response.data.decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError, TypeError):
            message = json.loads(message)["message"]
        message = message.strip()[:2000]
        if response.status >= 500 or response.status == 429:
            raise NotAnswered(f"Kubernetes at {configuration.host} is in trouble ({response.status}): {message}")
        advice = {
            401: " Log in to the cluster again.",
            403: " docs/backends/kubernetes.md has the Role that gpuyard needs.",
        }
        hint = advice.get(response.status, "") if response.status == 401 or " cannot " in message else ""
        raise Refused(f"Kubernetes refused: {message.rstrip('.')}.{hint}", response.status)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[None]:
        import urllib3

        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = str(error).rpartition("): ")[2].rpartition(">: ")[2]
            raise NotAnswered(f"Kubernetes at {self._client.configuration.host} does not answer: {cause}") from None


def connect(target: Target) -> Api:
    """Return the API of a target that Client has resolved, as each record's is. It sends nothing yet."""
    changed = tuple(os.stat(path).st_mtime_ns for path in (target.kubeconfig or "").split(":") if os.path.exists(path))
    return _connect(target, changed, time.monotonic() // 60)


# For a minute, since a kubeconfig may run a slow program for each login.
@functools.lru_cache(maxsize=8)
def _connect(target: Target, changed: tuple[int, ...], minute: float) -> Api:
    return Api(client_for(target), target.namespace or "default")
