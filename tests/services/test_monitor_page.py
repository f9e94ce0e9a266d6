"""The real command's page in Chromium, on a made-up cluster whose every text is hostile."""

import contextlib
import signal
import subprocess
import threading
from types import SimpleNamespace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres_text import Gpus

from gpuyard.core.cluster_state import Cluster, GpuUse, IdleGpu, Node, QueuedJob
from gpuyard.monitor import totals
from gpuyard.monitor.server import Server
from tests.support.chromium import chromium
from tests.support.monitored import Site, job, node
from tests.unit.nccl import logs

HOSTILE = "\"'><img src=/planted onerror=window.ran=1><script>window.ran=1</script>{{7*7}}"


@pytest.fixture
def page(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as page:
        yield page


@contextlib.contextmanager
def serving(site):
    command = [*site.command, "--web", "--interval", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            url = child.stdout.readline().strip()
            assert url, child.stderr.read()
            yield url
        finally:
            child.send_signal(signal.SIGTERM)
        assert url.partition("=")[2] not in "".join(child.communicate())


def test_the_page_names_a_job_that_holds_a_gpu_idle(page):
    idle = [IdleGpu("a1", 1, 1200)]
    use = [GpuUse(90, 1, 2, 600, 0), GpuUse(0, 1, 2, 70, 1200), None]
    held = QueuedJob("7", HOSTILE, "ada", "gpu", "running", False, 2, use_percent=45, idle=idle)
    data = totals.describe(Cluster([Node("a1", "mixed", True, [Gpus("h100", 3, 2)], use=use)], [held], idle_after=900))
    feed = {"stale": False, "age_s": 0, "error": None, "data": None}
    view = {"backend": "slurm", "host": None, "interval_s": 1, "cluster": {**feed, "data": data}}
    view |= {"runs": {**feed, "data": {"runs": [], "problems": []}}, "nccl": feed}

    with Server(SimpleNamespace(view=lambda most_jobs: view)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.open(server.url)
        page.until(lambda: f"7{HOSTILE}ada1 of 220 mina1:1" in page.text("#idle"))
        server.shutdown()

    assert page.value("document.getElementById('idle-part').hidden") is False
    assert "Real use45%1 not measured" in page.text("#tiles")
    assert "load ?" in page.text("#nodes")
    assert "45%" in page.text("#queue")


def test_the_page(page, tmp_path, monkeypatch):
    site = Site(tmp_path, monkeypatch)
    waiting = job(2, "PENDING", UserName=HOSTILE, Name=HOSTILE, Reason=HOSTILE, tres_per_job="gres/gpu:16")
    site.set([node("a1", 3), node("a2", state="idle+drain", Reason=HOSTILE)], [job(1), waiting])
    run = site.add_run(HOSTILE, f"\x1b[31m{HOSTILE}\n")
    for busbw in (100, 80):
        site.add_run("nccl", logs.log(busbw), kind="nccl")
    site.add_sweep("sweep", {HOSTILE: "performance: 3 loss\nperformance: 1 loss\n", 2: "performance: 2 loss\n"})

    with serving(site) as url:
        origin, token = url.split("#token=")
        page.open(f"{origin}#token=wrong")
        page.until(lambda: "with its token" in page.text("#alerts"))
        assert page.count("tr") == 0

        page.open(url)
        page.until(lambda: page.count("#metrics polyline") == page.count("#nccl circle") == page.count(".node") == 2)
        assert "GPUs used3of 16GPUs free5GPUs unavailable8" in page.text("#tiles")
        page.value(f"document.querySelector('[data-run=\"{run.id}\"] button').click()")
        page.until(lambda: page.text("#log") == f"{HOSTILE}\n")
        for place in ("#closed", "#groups", "#queue", "#runs", "#metrics"):
            assert HOSTILE in page.text(place), place
        assert page.value("window.ran") is None
        assert page.count("main img, main script") == 0
        assert page.value("location.href") == origin
        light = page.value("getComputedStyle(document.body).backgroundColor")

        site.set([node(f"a{number}", number % 9) for number in range(500)])
        page.open(url, width=420, scheme="dark")
        page.until(lambda: page.count(".dense .node") == 500)
        assert page.value("getComputedStyle(document.body).backgroundColor") != light
        assert page.value("document.documentElement.scrollWidth") <= 420
        page.value("document.querySelector('[data-node=a499]').click()")
        assert page.text("#nodes").startswith("a4994 used, 4 free")

        site.go_down()
        page.until(lambda: "Stale: what you see of the cluster is" in page.text("#alerts"))
        assert "Unable to contact" in page.text("#alerts")
        assert "of 4000" in page.text("#tiles")
    page.until(lambda: "The monitor does not answer" in page.text("#alerts"))

    assert page.errors == []
    assert {request["method"] for request in page.requests} == {"GET"}
    addresses = {request["url"] for request in page.requests}
    assert [each for each in addresses if not each.startswith(origin) or "planted" in each or token in each] == []
    assert set(site.calls) <= {"sinfo", "squeue", "scontrol", "ours", "sacct"}
