import os
import queue
import shutil
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health import kernel_log, xids
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import (
    FATAL,
    FAULT,
    REBOOT,
    RESET,
    WARNING,
)
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.simulation import Card

CARD = "0000:18:00.0"


def xid(code, detail="pid=1, name=python3, channel 0x8"):
    return f"NVRM: Xid (PCI:0000:18:00): {code}, {detail}\n"


def recovery(old, new):
    return xid(154, f"GPU recovery action changed from 0x{old} (old) to 0x{new} (new)")


def judged(log):
    return [(finding.severity, finding.action) for finding in xids.judge_log(log, [CARD])]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        *((xid(code), [(FATAL, RESET)]) for code in (46, 48, 62, 74, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158)),
        *((xid(code), []) for code in (8, 13, 31, 43, 45, 63, 92, 94, 121)),
        (xid(79), [(FATAL, REBOOT)]),
        (xid(109), [(WARNING, RESET)]),
        (xid(109) + recovery(0, 1), [(WARNING, RESET), (FATAL, RESET)]),
        (xid(999), [(WARNING, "inspect")]),
        (recovery(0, 2), [(FATAL, REBOOT)]),
        (recovery(0, 3), [(FAULT, RESET)]),
        (recovery(0, 9), [(FAULT, "inspect")]),
        (recovery(0, 1) + recovery(1, 0), []),
        (recovery(0, 1) + recovery(1, 0) + recovery(0, 4), [(FATAL, RESET)]),
        (xid(48) + recovery(0, 1) + recovery(1, 0), [(FATAL, RESET)]),
        (xid(149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 08") + xid(149, "NETIR Nonfatal XC0"), [(FATAL, RESET)]),
        (xid(145, "pid=7, name=Fatal, RLW_SRC_TRACK Nonfatal XC1 i0 Link 03"), []),
        ("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress error\n", []),
        ("nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Data {0x50610002}\n", []),
        ("nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Fatal, Link 30\n", [(FATAL, REBOOT)]),
        ("NVRM: Xid (PCI:0000:18:00 GPU-I:05 GPU-CI:00): 95, pid=1\n", [(FATAL, RESET)]),
        ("NVRM: Xid (PCI:0000:3b:00): 79, another card's\n", []),
    ],
)
def test_what_a_log_means(log, expected):
    assert judged(log) == expected


def test_no_code_is_in_two_tables():
    tables = [xids.XIDS, xids.PROGRAM_XIDS, xids.IGNORED_XIDS, xids.NVLINK_XIDS, [xids.RECOVERY_XID]]

    assert len(set().union(*tables)) == sum(map(len, tables))


LINES = st.lists(
    st.builds(xid, st.integers(0, 180), st.sampled_from(["x Fatal", "x Nonfatal"]) | st.text(max_size=20))
    | st.builds(recovery, st.integers(0, 4), st.integers(0, 4))
    | st.text(max_size=20).map("{}\n".format)
)


@given(LINES, st.integers(0, 20), st.integers(0, 20))
def test_what_was_remembered_and_what_the_kernel_still_has_mean_the_same_as_the_whole_log(lines, one, other):
    forgotten, remembered = sorted((one, other))

    merged = xids.essence("".join(lines[:remembered])) + "".join(lines[forgotten:])

    assert set(xids.judge_log(merged, [CARD])) == set(xids.judge_log("".join(lines), [CARD]))


def test_an_xid_is_remembered_after_the_kernel_forgets_it_until_an_admin_clears_it(node):
    node.write({"dev/kmsg": f"4,1,2,-;{xid(48)}"})
    kernel_log.read(node.root, remember=True)
    node.write({"dev/kmsg": "6,9,9,-;something else\n"})

    assert judged(kernel_log.read(node.root)) == [(FATAL, RESET)]
    (node.root / "run/gpuyard/xids").unlink()
    assert kernel_log.read(node.root, remember=True) == ""


class Follower:
    """Runs `follow` in a thread that stops at each of its pauses, until the test lets it go on."""

    def __init__(self, root, monkeypatch):
        self.events, self.go = queue.Queue(), threading.Semaphore(0)
        monkeypatch.setattr(kernel_log, "time", self)
        threading.Thread(target=self.run, args=(root,), daemon=True).start()

    def run(self, root):
        for _ in kernel_log.follow(root):
            self.events.put("yield")

    def sleep(self, seconds):
        self.events.put("pause")
        self.go.acquire()

    def next(self):
        return self.events.get(timeout=60)

    def yields_in_a_round(self):
        self.go.release()
        return len(list(iter(self.next, "pause")))


def test_a_simulated_log_is_followed_as_it_grows_vanishes_and_is_replaced(node, monkeypatch):
    def append(text):
        with (node.root / "kernel.log").open("a") as log:
            log.write(text)
        return follower.yields_in_a_round()

    follower = Follower(node.simulate(Card("t4")).root, monkeypatch)

    assert follower.next() == "pause"
    assert [append(text) for text in (xid(43), xid(79)[:-20], xid(79)[-20:], "", xid(109))] == [0, 0, 1, 0, 0]
    shutil.rmtree(node.root)
    assert follower.yields_in_a_round() == 0
    node.root.mkdir()
    node.simulate(Card("t4", state="xid"))
    assert follower.yields_in_a_round() == 1


def test_the_device_is_waited_on_and_tried_again_later_when_it_ends(node, monkeypatch):
    (node.root / "dev").mkdir()
    os.mkfifo(node.root / "dev/kmsg")
    follower = Follower(node.root, monkeypatch)

    with (node.root / "dev/kmsg").open("w") as device:
        print(f"4,1,2,-;{xid(79)}", file=device, flush=True)
        assert follower.next() == "yield"
        print(f"4,2,3,-;{xid(13)}", file=device, flush=True)

    assert follower.next() == "pause"


def test_a_device_that_cannot_be_read_is_neither_an_error_nor_spun_on(node, monkeypatch):
    (node.root / "dev/kmsg").mkdir(parents=True)

    assert Follower(node.root, monkeypatch).next() == "pause"
    assert kernel_log.read(node.root) is None
