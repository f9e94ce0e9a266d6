"""A reservation that went with its nodes is made again as it was, by real slurmctld."""

import time

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.admin_reservations import (
    creation_terms,
    is_over,
    parse,
)

from tests.real_slurm.test_rendering import rendered, small, without_cgroups
from tests.unit.cluster import machines

DAY = 86400
KINDS = {
    "once": "StartTime=now+1day Flags=MAINT,IGNORE_JOBS",
    "daily": "StartTime=now+2hours Flags=DAILY,PURGE_COMP=00:10:00",
    "weekly": "StartTime=now+5hours Flags=WEEKLY,NO_HOLD_JOBS_AFTER_END",
    "floating": "StartTime=now+9hours Flags=TIME_FLOAT,OVERLAP",
    "cores": "StartTime=now+2days CoreCnt=2",
}


@pytest.fixture
def scontrol(slurm_box):
    texts = rendered(slurm_box, {"n1": small(machines.MIXED)}, settings=without_cgroups(slurm_box))
    assert slurm_box.register(texts, "n1")[0] == "IDLE"

    def call(*arguments):
        code, output = slurm_box.run("env", "TZ=UTC", "SLURM_TIME_FORMAT=%s", "scontrol", "--oneliner", *arguments)
        assert code == 0, f"{arguments}: {output}"
        return output

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield call
    time.tzset()


def test_each_kind_comes_back_ten_days_after_its_node_left(scontrol):
    for name, terms in KINDS.items():
        scontrol(
            "create", "reservation", f"Reservation={name}", "Nodes=n1", "Users=root", "Duration=60", *terms.split()
        )
    before = parse(scontrol("show", "reservation"), time.time())
    for name in KINDS:
        scontrol("delete", f"ReservationName={name}")
    # The records of those that never end are as they would have been written ten days ago.
    aged = {
        name: each
        if name in ("once", "cores")
        else each | {key: each[key] - 10 * DAY for key in ("start", "end", "read_at")}
        for name, each in before.items()
    }

    for name, each in aged.items():
        assert not is_over(each, time.time())
        scontrol("create", "reservation", f"Reservation={name}", "Nodes=n1", *creation_terms(each, time.time()))

    after = parse(scontrol("show", "reservation"), time.time())
    assert after.keys() == KINDS.keys()
    for name, each in after.items():
        assert [each[key] for key in ("nodes", "flags", "terms")] == [
            before[name][key] for key in ("nodes", "flags", "terms")
        ]
        assert each["end"] - each["start"] == 3600
    moved = {name: each["start"] - before[name]["start"] for name, each in after.items()}
    # A floating start moves with the clock, so only its hour is compared.
    assert round(moved.pop("floating") / 3600) == 0
    assert moved == {"once": 0, "cores": 0, "daily": 0, "weekly": 4 * DAY}
