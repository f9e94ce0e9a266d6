"""The server, the terminal view and what they cost the scheduler."""

import http.client
import io
import json
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.console import Console

from gpuyard.backends.sge.render import grid_name
from gpuyard.cli import main
from gpuyard.cli.monitor import view as monitor_view
from gpuyard.client.client import Client
from gpuyard.core.run import Job, Target
from gpuyard.core.status import State
from gpuyard.monitor.cache import Cache
from gpuyard.monitor.feed import Feed
from gpuyard.monitor.logs import TAIL
from gpuyard.monitor.monitor import Monitor
from gpuyard.monitor.server import Server
from gpuyard.monitor.sweeps import Sweeps
from gpuyard.target.transports import Local
from tests.support.monitored import Site, job, node
from tests.unit.nccl import logs

ESCAPES = "\x1b]0;owned\x07\x1b[2J[red]x[/blue]\n\x9b1m\u202e"


class Counting(Local):
    def __init__(self):
        self.sizes = []

    def execute(self, *args, **named):
        reply = super().execute(*args, **named)
        self.sizes.append(len(reply.output))
        return reply


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path, monkeypatch)
    site.set([node("a1", 3)], [job(1)])
    return site


@pytest.fixture
def transport():
    return Counting()


@pytest.fixture
def monitor(site, transport):
    return Monitor(Client(transport=transport), Target(), 3600, 20, plots=True)


@pytest.fixture
def get(monitor):
    with Server(monitor) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def get(path, method="GET", **headers):
            connection = http.client.HTTPConnection(*server.server_address)
            connection.request(method, path, headers={"Authorization": f"Bearer {server.token}", **headers})
            with connection.getresponse() as reply:
                return reply.status, reply.read().decode()

        get.server = server
        yield get
        server.shutdown()


def test_many_viewers_cost_one_poll_and_one_bounded_read_of_each_log(site, monitor, get, transport):
    run = site.add_run("big", "early\n" * 500_000 + "\x1b[1m10%\r100%\x1b[0m\r\n")
    sweep = site.add_sweep("sweep", {1: "performance: 2 loss\nperformance: nan loss\n"})
    paths = ["/api/state", f"/api/log?run={run.id}&task=main", f"/api/metrics?run={sweep.id}"]

    with monitor.following(), ThreadPoolExecutor(12) as viewers:
        while any(monitor.view()[name]["age_s"] is None for name in ("cluster", "runs")):
            assert not monitor.view()["cluster"]["error"] and not monitor.view()["runs"]["error"]
            threading.Event().wait(0.01)
        polls = len(transport.sizes)
        answers = list(viewers.map(get, paths * 20))

    assert {status for status, _ in answers} == {200}
    assert Counter(site.calls) == {"sinfo": 1, "squeue": 1, "scontrol": 1, "ours": 1, "sacct": 1}
    assert len(transport.sizes) == polls + 2
    assert max(transport.sizes) <= TAIL + 1
    log, metrics = (json.loads(body) for _, body in answers[-2:])
    assert log["cut"] and log["text"].endswith("early\n100%\n")
    assert metrics["plots"][0]["groups"] == [{"name": "b_1_eval_0 x=1", "lines": [[[1, 2], [2, None]]]}]


def test_a_feed_waits_an_interval_between_polls_also_after_a_failure():
    happened = []

    class Stop:
        def is_set(self):
            return len(happened) >= 4

        wait = happened.append

    Feed(lambda: happened.append("poll") or 1 / 0, 7).follow(Stop())

    assert happened == ["poll", 7, "poll", 7]


def test_what_is_kept_grows_old():
    now = [0]
    feed, cache = Feed(lambda: "data", 10, lambda: now[0]), Cache(10, 1, lambda: now[0])
    feed.refresh()
    assert not feed.view()["stale"]
    assert [cache.get("a", lambda earlier: (earlier or 0) + 1) for _ in range(2)] == [1, 1]

    now[0] = 100

    assert feed.view() == {"stale": True, "age_s": 100, "error": None, "data": "data"}
    assert cache.get("a", lambda earlier: earlier + 1) == 2


def test_only_a_get_on_loopback_with_the_token_gets_data(site, monitor, get, capfd):
    run = site.add_run("private", "private")
    monitor.refresh()
    token = get.server.token

    assert get.server.server_address[0] == "127.0.0.1"
    for path in ("/api/state", f"/api/state?token={token}", f"/api/log?run={run.id}&task=main", "/other"):
        assert {get(path, Authorization=given)[0] for given in ("", "Bearer é", f"Bearer {token[:-1]}")} == {401}
    assert {get("/api/state", Host=host)[0] for host in ("example.org", "localhost.example.org", "")} == {403}
    assert get("/api/state", Host="localhost:9000")[0] == 200
    assert {get("/api/state", method)[0] for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {405}
    for path in ("/../server.py", "/api/log?run=../..&task=main", f"/api/log?run={run.id}&task=../../x"):
        assert get(path)[0] == 404
    assert not any(secret in get("/", Authorization="")[1] for secret in ("private", token))
    assert capfd.readouterr() == ("", "")


def test_watching_removes_neither_a_job_nor_a_secret_and_leaves_both_to_status(site, monitor, tmp_path, monkeypatch):
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    record = site.add_run("a", "", State.RUNNING, job=Job("main", ("true",), secrets=("KEY",)))
    record = replace(record, target=Target("sge"))
    shutil.rmtree(record.folder)
    record.create()
    folder = Path(record.work, "jobs/main")
    (folder / "secrets.sh").touch()
    entry = f"<JB_job_number>1</JB_job_number><JB_name>{grid_name(record.id, 'main')}</JB_name><state>Eqw</state>"
    listed = f'case $1 in -xml) echo "<job_info>$(cat {tmp_path}/queue)</job_info>" ;; *) echo 1 0 a me Eqw 1 ;; esac'
    idle = dict.fromkeys(("qsub", "qacct", "qconf", "qhost"), "")
    for name, script in {"qstat": listed, "qdel": f"touch {tmp_path}/deleted", **idle}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def watched(queue):
        (tmp_path / "queue").write_text(queue)
        monitor.refresh()
        return monitor.view()["runs"]["data"]["runs"][0]

    assert "Eqw" in watched(f"<job_list>{entry}</job_list>")["reason"] and not (tmp_path / "deleted").exists()
    (folder / "state").write_text("error it broke\n")
    assert watched("")["state"] == "failed" and (folder / "secrets.sh").exists()
    assert Client().status(record).state == State.FAILED and not (folder / "secrets.sh").exists()


def test_where_metrics_cannot_be_read_live_the_page_says_so(site):
    record = replace(site.add_sweep("sweep", {1: ""}), target=Target("gce"))

    assert f"gpuyard experiment report {record.id}" in Sweeps(Client(), 1).plots(record)["error"]


def test_a_scheduler_that_goes_away_leaves_stale_data(site, monitor):
    site.add_run("open", "", State.RUNNING)
    monitor.refresh()
    site.go_down()
    monitor.refresh()

    view = monitor.view()
    assert view["cluster"]["stale"] and "Unable to contact" in view["cluster"]["error"]
    assert view["cluster"]["data"]["gpus"]["used"] == 3
    assert view["runs"]["data"]["runs"][0]["stale"]
    assert "STALE: what you see of the cluster is" in on_screen(view)


def test_without_a_scheduler_the_runs_are_shown_and_no_gpus(site):
    site.add_run("earlier", "")
    (site.add_run("damaged", "").folder / "run.json").write_text("{")
    site.go_down()

    table, data = (CliRunner().invoke(main, ["monitor", *args]) for args in (["--once"], ["--format", "json"]))

    assert (table.exit_code, data.exit_code) == (1, 1)
    assert all(words in table.stdout for words in ("Nothing is known of the cluster", "earlier", "cannot be read"))
    assert "free" not in table.stdout
    assert json.loads(data.stdout)["cluster"]["data"] is None


def test_only_sound_nccl_runs_are_plotted_and_only_like_ones_share_a_line(site, monitor):
    texts = [logs.log(100), logs.log(80), logs.log(50, each=4), logs.log(999).removesuffix(logs.FOOTER)]
    records = [site.add_run("nccl", text, kind="nccl") for text in texts]
    site.add_run("nccl", logs.log(999), State.FAILED, "nccl")
    monitor.refresh()
    Path(records[0].work).rename(site.home / "gone")
    monitor.refresh()

    found = monitor.view()["nccl"]["data"]
    assert sorted(sorted(point["busbw"] for point in line["points"]) for line in found["series"]) == [[50], [80, 100]]
    assert found["left_out"] == 2


def on_screen(view):
    console = Console(file=io.StringIO(), width=100, height=40)
    console.print(monitor_view.render(view, console))
    return console.file.getvalue()


def test_a_large_cluster_fits_a_screen_and_no_text_controls_the_terminal(site, monitor):
    nodes = [node(f"a{number}", number % 9) for number in range(499)]
    jobs = [job(number, Name=ESCAPES, UserName=ESCAPES) for number in range(300)]
    site.set([*nodes, node("bad", state="down", Reason=ESCAPES)], [*jobs, job(999, "PENDING", Reason="Priority")])
    site.add_run(ESCAPES, "")
    monitor.refresh()

    live, once = on_screen(monitor.view()), CliRunner().invoke(main, ["monitor", "--once"]).stdout

    assert len(live.splitlines()) <= 40
    assert all(words in live for words in ("4000 GPUs", "bad", "higher priority", "YOUR RUN", "rows)"))
    assert (live + once).replace("\n", "").isprintable()
    assert r"\x1b[2J[red]x[/blue]\n" in once


@pytest.mark.parametrize("args", ["--web --once", "--port 80", "--interval 0", "--interval nan"])
def test_wrong_usage(site, args):
    assert CliRunner().invoke(main, ["monitor", *args.split()]).exit_code == 2
