"""The client against a stand-in on loopback: what is repeated, what never is, and what is shown."""

import json
import logging
import socket
import traceback
from urllib.parse import quote_plus

import httpx
import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.formats.pipelines.modelhub import http, runner
from gpuyard.formats.pipelines.modelhub.credential import renewal_time
from gpuyard.formats.pipelines.modelhub.redaction import Secrets
from gpuyard.formats.pipelines.pipeline import Pipeline, Stage, Written
from gpuyard.log import Handler, handled_by
from tests.support.messages import logged
from tests.support.modelhub import API_KEY, CLIENT, SECRET, jwt, serve

PIPELINE = Pipeline("Cats & dogs/1", "7", "r.example/i:1", (Stage("a", ("true",), written=Written("true")),))
LOST = ["drop", "hang", "garbage", "late-500"]


def start(service, dry_run=False, **variables):
    waits = any(fault in ("hang", "trickle") for faults in service.faults.values() for fault in faults)
    environ = {**service.environ, **variables}
    return runner.start(PIPELINE, environ, dry_run, timeout_s=0.4 if waits else 30)


def test_debug_shows_each_request_and_no_secret(service):
    shown = []

    with handled_by(Handler(shown.append), debug=True):
        start(service)

    assert any(line.startswith("Debug: POST http") and line.endswith("/submit") for line in shown)
    assert not any(SECRET in line or "Bearer" in line for line in shown)


def test_a_pipeline_is_created_once_and_then_replaced(service):
    first, second = start(service), start(service)

    assert service.kinds == ["token", "search", "create", "submit", "token", "search", "update", "submit"]
    assert [(each["pipeline_id"], each["created"]) for each in (first, second)] == [("p1", True), ("p1", False)]
    assert json.loads(service.requests[-1].body) == {
        "modelhub_base_url": service.url,
        "modelhub_client_id": CLIENT,
        "modelhub_client_secret": SECRET,
    }
    assert first["reply"]["received"]["modelhub_client_secret"] == "[hidden]"


def test_a_dry_run_shows_what_is_then_sent(service):
    shown = start(service, dry_run=True)["requests"]
    assert not service.requests
    start(service)

    assert [(each["method"], each["url"].replace("PIPELINE_ID", "p1")) for each in shown] == [
        (each.method, service.url + each.path) for each in service.requests
    ]
    assert shown[2]["json"] == service.pipelines["p1"]
    assert "planted" not in json.dumps([shown, start(service, dry_run=True, MODELHUB_API_KEY=API_KEY)])


def test_only_a_real_start_needs_the_variables():
    names = ["MODELHUB_BASE_URL", "MODELHUB_CLIENT_ID", "MODELHUB_CLIENT_SECRET", "CLIENT_ID"]

    assert runner.start(PIPELINE, {}, True)["unset"] == names
    with pytest.raises(GpuyardError, match=", ".join(names)):
        runner.start(PIPELINE, {}, False)


def test_the_first_name_of_each_variable_wins(service):
    first = ["MODELHUB_URI", "MODELHUB_AUTH_CLIENT_ID", "MODELHUB_AUTH_CLIENT_SECRET", "GENESIS_CLIENT_ID"]

    start(service, **dict.fromkeys(service.environ, "wrong"), **dict(zip(first, service.environ.values(), strict=True)))

    assert json.loads(service.requests[-1].body)["modelhub_client_id"] == CLIENT


def test_an_api_key_takes_the_tokens_place(service):
    said = logged()
    start(service, MODELHUB_API_KEY=API_KEY + "\n", MODELHUB_CLIENT_SECRET="")
    with pytest.raises(GpuyardError, match="HTTP 401"):
        start(service, MODELHUB_API_KEY="wrong")

    assert service.kinds == ["search", "create", "submit", "search"]
    assert "stages get no" in said[0]


@pytest.mark.parametrize(
    "wrap", [lambda t: {"token": {"access_token": t}, "access_token": "x"}, lambda t: {"access_token": t}]
)
def test_a_token_may_come_under_other_names_and_be_no_jwt(service, wrap):
    service.wrap_token, service.make_token = wrap, "opaque-{}".format

    start(service)

    assert service.kinds == ["token", "search", "create", "submit"]


def test_a_token_at_its_end_is_renewed_before_it_is_refused(service):
    service.make_token = lambda number: jwt(number, 1 if number == 1 else 2**40)

    start(service)

    assert service.kinds == ["token", "search", "token", "create", "submit"]


@pytest.mark.parametrize(
    ("token", "expires_in", "renewal"),
    [(jwt(0, 5000), None, 4940), (jwt(0, 1020), None, 1010), ("a.b.c", "300", 1240), (jwt(0, "x"), None, float("inf"))],
)
def test_a_token_is_renewed_with_a_margin(token, expires_in, renewal):
    assert renewal_time(token, expires_in, 1000) == renewal


@pytest.mark.parametrize("kind", ["search", "create", "submit"])
def test_a_401_renews_the_token_once(service, kind):
    service.faults[kind] = [401, 401, 401]
    with pytest.raises(GpuyardError, match=r"HTTP 401.*No run was started"):
        start(service)
    assert (service.kinds.count("token"), service.kinds.count(kind)) == (2, 2)

    start(service)

    assert (service.kinds.count("token"), len(service.runs)) == (4, 1)


@pytest.mark.parametrize("kind", ["token", "search", "update"])
def test_a_safe_request_is_repeated_within_a_bound(service, kind):
    service.pipelines["p1"] = {"name": PIPELINE.name}
    service.faults[kind] = [500, 502, 429, 503]
    with pytest.raises(GpuyardError, match="HTTP 503"):
        start(service)
    assert (service.kinds.count(kind), service.runs) == (4, [])

    service.faults[kind] = ["hang", "drop"]
    start(service)

    assert len(service.runs) == 1


def test_retry_after_is_obeyed_up_to_a_limit(service, monkeypatch):
    slept = []
    monkeypatch.setattr(http.time, "sleep", slept.append)
    service.faults["create"] = [(429, {}, {"Retry-After": wait}) for wait in ("7", "9999", "soon")]

    start(service)

    assert (slept, len(service.pipelines)) == ([7, 30, 0], 1)


@pytest.mark.parametrize("fault", LOST)
def test_a_creation_whose_answer_is_lost_is_looked_up(service, fault):
    service.faults["create"] = [fault]

    assert start(service)["pipeline_id"] == "p1"
    assert (service.kinds.count("create"), len(service.runs)) == (1, 1)


def test_a_creation_that_is_not_found_is_not_repeated(service):
    service.faults["create"] = [504]

    with pytest.raises(GpuyardError, match="Nothing was submitted"):
        start(service)
    assert service.kinds == ["token", "search", "create", "search", "search", "search"]


@pytest.mark.parametrize(
    "fault",
    [*LOST, "trickle", 503, 408, (200, {"error": "no"}), (303, "", {"Location": "https:x"}), b"nonsense\r\n\r\n"],
)
def test_a_submission_with_an_unknown_outcome_is_sent_once(service, fault):
    service.faults["submit"] = [fault]

    with pytest.raises(GpuyardError, match=r"not known whether.*id p1.*Look at the pipeline's runs"):
        start(service)
    assert service.kinds.count("submit") == 1


def test_an_interrupted_submission_says_that_it_may_run(service, monkeypatch):
    send, said = httpx.Client.send, logged()

    def interrupted(client, request, **options):
        response = send(client, request, **options)
        if request.url.path.endswith("/submit"):
            raise KeyboardInterrupt
        return response

    monkeypatch.setattr(httpx.Client, "send", interrupted)
    with pytest.raises(KeyboardInterrupt):
        start(service)

    assert len(service.runs) == 1
    assert "not known whether" in said[0]


@pytest.mark.parametrize("status", [403, 422, 429])
def test_a_refused_submission_is_sent_once(service, status):
    service.faults["submit"] = [status]

    with pytest.raises(GpuyardError, match=rf"HTTP {status}.*a fault.*No run was started"):
        start(service)
    assert service.kinds.count("submit") == 1


@pytest.mark.parametrize("refusals", [3, 4])
def test_a_submission_is_repeated_while_the_connection_is_refused(service, monkeypatch, refusals):
    send, left = httpx.Client.send, list(range(refusals))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))

        def astray(client, request, **options):
            if request.url.path.endswith("/submit") and left:
                left.pop()
                request.url = request.url.copy_with(port=deaf.getsockname()[1])
            return send(client, request, **options)

        monkeypatch.setattr(httpx.Client, "send", astray)
        if refusals == 3:
            start(service)
        else:
            with pytest.raises(GpuyardError, match=r"no connection.*No run was started"):
                start(service)

    assert (left, service.kinds.count("submit")) == ([], 4 - refusals)


@pytest.mark.parametrize(
    ("kind", "body", "complaint"),
    [
        ("token", {"jwt": "planted"}, "gave no token"),
        ("token", {"id_token": "planted\r\nX: y"}, "gave no token"),
        ("search", "{broken", "JSON with a pipeline_id"),
        ("search", "[" * 100_000, "JSON with a pipeline_id"),
        ("search", {"pipeline_id": "p9", "name": "Cats & dogs/12"}, "left as it is"),
    ],
    ids=range(5),
)
def test_a_strange_reply_stops_the_start(service, kind, body, complaint):
    service.faults[kind] = [(200, body)]

    with pytest.raises(GpuyardError, match=complaint) as caught:
        start(service)
    assert service.kinds[-1] == kind
    assert "planted" not in str(caught.value)


@pytest.mark.parametrize("kind", ["token", "search", "submit"])
def test_no_redirect_is_followed(service, kind):
    with serve() as other:
        service.faults[kind] = [(307, "", {"Location": other.url})]
        with pytest.raises(GpuyardError, match=f"redirect to {other.url}"):
            start(service)

    assert not other.requests


@pytest.mark.parametrize(
    "echo",
    [
        (422, {"detail": [{"input": json.dumps({"secret": SECRET})}], SECRET: "Bearer token-planted"}),
        (400, f"\x1b[2J{quote_plus(SECRET)} {SECRET!r}"),
        (400, "x" * 488 + SECRET),
        f"HTTP/1.0 400 {quote_plus(SECRET)}\r\nX-Echo: {SECRET}\r\n\r\ntoken-planted".encode(),
        f"{SECRET}\r\n\r\n".encode(),
    ],
    ids=range(5),
)
def test_a_secret_that_the_server_repeats_is_hidden(service, caplog, echo):
    caplog.set_level(logging.DEBUG)
    service.make_token = lambda _: "token-planted"
    service.faults["submit"] = [echo]

    with pytest.raises(GpuyardError, match=r"\[hidden\]") as caught:
        start(service)

    assert "HTTP Request" in caplog.text
    assert "planted" not in caplog.text + "".join(traceback.format_exception(caught.value))
    assert str(caught.value).isprintable()


@given(st.text(st.characters(codec="utf-8"), max_size=12), st.sampled_from([str, repr, json.dumps, quote_plus]))
def test_any_secret_is_hidden_however_it_is_escaped(middle, escape):
    secrets = Secrets()
    secrets.add(secret := f"planted{middle}planted")

    assert "planted" not in secrets.hide(json.dumps(escape(f"before {secret} after")))


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1",
        "ftp://127.0.0.1",
        "https://u:planted@127.0.0.1",
        "http://127.0.0.1?k=planted",
        "http://[::1",
        "https://a..b",
    ],
)
def test_a_wrong_url_is_refused_and_not_shown(url):
    with pytest.raises(GpuyardError, match="has to be like") as caught:
        http.checked_url(url)
    assert "planted" not in str(caught.value)


def test_plain_http_is_for_loopback_unless_checks_are_off():
    said = logged()
    for host in ("localhost", "127.0.0.1:8", "[::1]"):
        http.check_protection(f"http://{host}", True)
    assert not said

    with pytest.raises(GpuyardError, match="plain HTTP"):
        http.check_protection("http://127.0.0.1.invalid", True)
    http.check_protection("http://127.0.0.1.invalid", False)
    assert "unencrypted" in said[0]
