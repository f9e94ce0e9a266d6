"""Drains and failed proofs reach a server on the controller's loopback."""

import json
import shlex

import pytest

from tests.cluster.slurm import eventually

pytestmark = pytest.mark.slow

NODE = "compute-01"
SECRET = "lab-secret-7f3a"
REASON = "fan <!channel> & *noise* {{ 7 * 7 }}"
RECEIVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/run/test-receiver/" + self.path.split("/")[1], "ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(200)
        self.end_headers()
    def log_message(self, *arguments):
        pass
http.server.HTTPServer(("127.0.0.1", 9810), Handler).serve_forever()
"""


class Receiver:
    def __init__(self, slurm):
        self._sh = slurm.sh

    def start(self):
        command = f"python3 -c {shlex.quote(RECEIVER)}"
        self._sh(f"systemd-run --collect --unit=test-receiver -p RuntimeDirectory=test-receiver {command}")
        eventually(lambda: self._sh("/usr/local/libexec/gpuyard-alerts test || true").count("Told") == 2)

    def stop(self):
        self._sh("systemctl stop test-receiver || true")

    def bodies(self, name):
        return list(map(json.loads, self._sh(f"cat /run/test-receiver/{name} || true").splitlines()))

    def events(self):
        found = [event for body in self.bodies("webhook") for event in body["events"]]
        return [(event["kind"], event["reason"]) for event in found if event["node"] == NODE]

    def after_a_round(self):
        # A round that the timer had begun earlier is joined, not repeated.
        self._sh("systemctl start gpuyard-alerts && systemctl start gpuyard-alerts")
        return self.events()


@pytest.fixture
def receiver(slurm):
    server = Receiver(slurm)
    try:
        server.start()
        server.after_a_round()
        slurm.sh("rm /run/test-receiver/*")
        yield server
    finally:
        server.stop()


def test_a_drain_is_told_once_and_its_end_after_an_outage(slurm, receiver):
    slurm.sh(f"scontrol update NodeName={NODE} State=DRAIN Reason={shlex.quote(REASON)}")
    try:
        # By the timer alone.
        eventually(receiver.events, 120)
        assert receiver.after_a_round() == [("drained", REASON)]
        assert "fan &lt;!channel&gt; &amp; *noise*" in json.dumps(receiver.bodies("slack"))
        receiver.stop()
    finally:
        slurm.sh(f"scontrol update NodeName={NODE} State=RESUME")
    eventually(lambda: slurm.in_service(NODE))
    assert receiver.after_a_round() == []
    assert "could not tell gpuyard_alerts_slack: Connection refused" in slurm.sh("journalctl -u gpuyard-alerts -n 20")
    receiver.start()

    assert receiver.after_a_round() == [("returned", "")]


def test_a_proof_that_cannot_run_is_told_and_the_url_shows_nowhere(slurm, receiver, playbook):
    def prove(**variables):
        return playbook("-vvv", "-l", NODE, name="playbooks/verify.yml", variables=variables)

    failed = prove(gpuyard_verify_user="no-such-user")
    passed = prove()

    assert (failed.code, passed.code) == (2, 0)
    (kind, why), then = receiver.after_a_round()
    assert (kind, then) == ("proof_not_run", ("proof_passed", ""))
    assert "no-such-user" in why
    assert SECRET not in failed.output + passed.output + slurm.sh("journalctl; ps axww")
    holders = slurm.sh(f"grep -rsl -D skip {SECRET} /etc /var/lib/gpuyard /var/log /usr/local /tmp /root || true")
    assert holders == "/etc/gpuyard/alerts.json"
    assert slurm.sh(f"stat -c '%a %U' {holders}") == "600 root"
