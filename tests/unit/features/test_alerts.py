"""From Slurm's states to requests at a server on loopback."""

import html
import http.server
import json
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.alerts import ledger, main, messages
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.alerts.events import Event, of_nodes, of_proofs
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.rolling_reboot.steps import FAILED
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import alerts
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from hypothesis import given, settings
from hypothesis import strategies as st

SECRET = "planted-5c1e"
HEAD = Place("head", ["controller"])


def state(text):
    flags, _, reason = text.partition(" ")
    return NodeState(flags.split("+"), reason)


class Site(http.server.HTTPServer):
    """Both receivers, and a Slurm that has `nodes`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status, self.got, self.nodes = {}, {"webhook": [], "slack": []}, {}

    def read_nodes(self):
        if self.nodes is None:
            raise GpuyardError("Unable to contact slurm controller")
        return {name: state(text) for name, text in self.nodes.items()}

    def notified(self):
        return [[(event["kind"], event["node"]) for event in body["events"]] for body in self.got["webhook"]]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        name = self.path.split("/")[1]
        body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status.get(name)
        if not status:
            self.server.got[name].append(body)
        self.send_response(status or 200, self.path)
        self.send_header("Location", "/moved")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    with Site() as server:
        urls = {name: f"http://127.0.0.1:{server.server_port}/{name}/{SECRET}" for name in server.got}
        (tmp_path / "urls").write_text(json.dumps({"format": 1, **urls}))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(ledger, "SECRETS", tmp_path / "urls")
        monkeypatch.setattr(files, "STATE_DIR", tmp_path)
        monkeypatch.setattr(main, "read_nodes", server.read_nodes)
        monkeypatch.setattr(main, "read_settings", lambda: {"clustername": "yard"})
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def tell():
    return main.main(["tell"])


@pytest.mark.parametrize(
    ("states", "kinds"),
    [
        (["IDLE", "MIXED+DRAIN fan", "IDLE+DRAIN fan", "IDLE"], ["drained", "returned"]),
        (["IDLE+DRAIN fan", "IDLE+DRAIN disk", "DOWN+DRAIN disk"], ["drained", "drained", "down"]),
        (["DOWN+NOT_RESPONDING Not responding", "IDLE+NOT_RESPONDING", "UNKNOWN"], ["down"]),
        (["IDLE+DRAIN gpuyard apply: waiting", "IDLE"], []),
        (["DOWN+DRAIN gpuyard apply: waiting"], ["down"]),
        (["IDLE+DRAIN gpuyard reboot: in a rolling reboot", "DOWN+DRAIN gpuyard reboot: in a rolling", "IDLE"], []),
        ([f"IDLE+DRAIN {FAILED}it did not come back"], ["drained"]),
        (["IDLE+DRAIN gpuyard hardware: lost", "IDLE+DRAIN gpuyard apply: waiting"], ["drained"]),
        (["IDLE+DRAIN gpuyard hardware: lost", "IDLE+DRAIN gpuyard apply: waiting", "IDLE"], ["drained", "returned"]),
        (["IDLE+DRAIN gpuyard health: ECC errors (2)", "IDLE+DRAIN gpuyard health: ECC errors (9)"], ["drained"]),
        (["IDLE+POWERED_DOWN+CLOUD", "IDLE+MAINTENANCE+RESERVED"], []),
    ],
)
def test_what_is_news(states, kinds):
    notified, found = {}, []
    for text in states:
        events, notified = of_nodes(notified, {"a1": state(text)})
        found += [event.kind for event in events]

    assert found == kinds


def test_many_nodes_are_one_message_which_comes_once(site):
    site.nodes = {f"a{number}": "DOWN Not responding" for number in range(1, 301)}

    assert (tell(), tell()) == (0, 0)
    assert [(body["format"], body["cluster"], len(body["events"])) for body in site.got["webhook"]] == [
        (1, "yard", 300)
    ]
    ((title, line),) = (body["blocks"] for body in site.got["slack"])
    assert title["text"]["text"] == "gpuyard, yard: down (300)"
    assert line["text"]["text"].endswith(" UTC  a[1-300] (300 nodes) down: Not responding")


@pytest.mark.parametrize("status", [302, 404, 429, 503])
def test_an_outage_loses_nothing_and_repeats_nothing_to_the_other_receiver(site, status, capsys):
    site.status["webhook"] = status
    for site.nodes in ({"a1": "IDLE+DRAIN fan"}, {"a1": "IDLE"}):
        assert tell() == 75
    site.status.clear()

    assert (tell(), tell()) == (0, 0)
    assert site.notified() == [[("drained", "a1"), ("returned", "a1")]]
    assert len(site.got["slack"]) == 2
    said = "".join(capsys.readouterr())
    assert f"HTTP status {status}" in said
    assert SECRET not in said + (files.STATE_DIR / "alerts.json").read_text()


def test_a_url_that_cannot_be_used_is_not_quoted():
    with pytest.raises(GpuyardError, match=r"^InvalidURL$"):
        messages.post(f"http://127.0.0.1:{SECRET}/", {})


def test_a_proof_is_told_when_its_verdict_changes(site):
    ledger.note_proofs({"a1": "job 7 saw two GPUs."}, ["a2"], {})
    ledger.note_proofs({"a1": "job 9 saw two GPUs."}, [], {})
    ledger.note_proofs({}, ["a2"], {})
    ledger.note_proofs({}, ["a1"], {})
    tell()

    assert site.notified() == [[("proof_failed", "a1"), ("proof_passed", "a1")]]


def test_only_a_long_silence_of_slurm_is_told_and_it_returns_no_node(site):
    drained = {"a1": "IDLE+DRAIN fan"}
    for site.nodes in [*[None] * 7, drained, None, drained, *[None] * 8, drained]:
        tell()

    assert site.notified() == [[("drained", "a1")], [("controller_silent", "")], [("controller_returned", "")]]


def test_only_a_long_silence_of_the_database_is_told(site, monkeypatch):
    settings = {"clustername": "yard", "accountingstoragetype": "accounting_storage/slurmdbd"}
    monkeypatch.setattr(main, "read_settings", lambda: settings)
    for trouble in [*["refused"] * 5, "", *["refused"] * 8, "", ""]:
        monkeypatch.setattr(main, "database_trouble", lambda trouble=trouble: trouble)
        tell()

    assert site.notified() == [[("database_silent", "")], [("database_returned", "")]]
    assert site.got["webhook"][0]["events"][0]["reason"] == "refused"


def test_a_ledger_of_format_1_keeps_what_was_told_and_what_waits(site):
    site.nodes = {"a1": "IDLE+DRAIN fan"}
    waiting = {"webhook": [ledger.entry(Event("down", "a2"))]}
    old = {"format": 1, "nodes": {"a1": ["drained", "fan"]}, "proofs": {}, "cluster": "yard", "silences": 0}
    (files.STATE_DIR / "alerts.json").write_text(json.dumps({**old, "waiting": waiting}))

    assert tell() == 0 and site.notified() == [[("down", "a2")]]


def test_a_later_ledger_is_refused_and_a_damaged_one_begun_again(site, capsys):
    site.nodes = {"a1": "IDLE+DRAIN fan"}
    (files.STATE_DIR / "alerts.json").write_text('{"format": 3}')
    assert tell() == 1
    assert "newer gpuyard" in capsys.readouterr().err
    (files.STATE_DIR / "alerts.json").write_text("{")

    assert tell() == 0
    assert site.notified() == [[("drained", "a1")]]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text("<>&!@*_`: |#amp;é\n", min_size=1))
def test_a_reason_stays_text_in_slack(reason):
    body = messages.for_slack("yard", [ledger.entry(Event("drained", "a1", reason))])
    line = body["blocks"][1]["text"]

    assert (body["text"], line["type"], line["emoji"]) == ("gpuyard, yard: drained", "plain_text", False)
    assert not set("<>") & set(line["text"])
    assert html.unescape(line["text"]).endswith(f"a1 drained: {reason}")


def test_a_message_stays_within_slacks_limits_and_in_order():
    events = [Event("drained", f"a{number}", f"{number}" + "&" * 990) for number in range(99)]
    events += [Event(kind, "b") for kind in ("down", "returned", "down")]
    texts = [block["text"]["text"] for block in messages.for_slack("", list(map(ledger.entry, events)))["blocks"]]

    assert len(texts) <= 50
    assert max(map(len, texts)) <= 3000
    assert [text.partition("UTC  ")[2] for text in texts[-3:]] == ["b down", "b back in service", "b down"]


def test_only_the_controller_tells_and_its_data_holds_no_url():
    one, other = (validated({"gpuyard_alerts_slack": f"https://127.0.0.1/{SECRET}{end}"}) for end in "12")

    assert alerts.for_host(validated({}), HEAD) is None
    assert alerts.for_host(one, Place("a1", ["compute"])) is None
    assert alerts.for_host(one, Place("head", ["controller"], baking=True)) is None
    assert SECRET not in json.dumps(alerts.for_host(one, HEAD))
    assert alerts.for_host(one, HEAD) != alerts.for_host(other, HEAD)


@pytest.mark.parametrize("url", ["{}", "file:///{}", "http://127.0.0.1/a {}", "http://u:{}@127.0.0.1", "http://[{}"])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(GpuyardError, match=r"^gpuyard_alerts_webhook: ") as refusal:
        alerts.for_host(validated({"gpuyard_alerts_webhook": url.format(SECRET)}), HEAD)

    assert SECRET not in str(refusal.value)


def test_a_fault_that_the_cap_holds_back_is_told_and_a_node_is_back_only_after_its_hold():
    why = "gpuyard health: GPU 0000:18:00.0 is slowed by heat"
    notified, kinds = {}, []
    for node in (
        NodeState(["IDLE", "DRAIN"], "gpuyard proof: new, and not yet tested"),
        NodeState(["IDLE"], comment=f"rack 7 | {why}"),
        NodeState(["IDLE", "DRAIN", "MAINTENANCE"], why, comment=why),
        NodeState(["IDLE", "MAINTENANCE"]),
        NodeState(["IDLE"]),
    ):
        news, notified = of_nodes(notified, {"a1": node})
        kinds.append([(event.kind, event.reason) for event in news])

    assert kinds == [[], [("held_back", why)], [("drained", why)], [], [("returned", "")]]


def test_a_test_that_could_not_run_is_told_once():
    news, notified = of_proofs({}, {}, [], {"a1": "no image"})

    assert [event.kind for event in news] == ["proof_not_run"] and of_proofs(notified, {}, [], {"a1": "no image"})[
        0
    ] == []
