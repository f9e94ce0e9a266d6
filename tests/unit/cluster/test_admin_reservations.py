"""Reading the admin's reservations, and when one starts again. tests/real_slurm has them on real slurmctld."""

from datetime import datetime

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.admin_reservations import (
    creation_terms,
    is_over,
    parse,
)
from hypothesis import given
from hypothesis import strategies as st

WORDS = st.text("abz019_-.", min_size=1, max_size=8)


def shown(name="course", start=0, end=3600, flags="", users="ada", comment=None):
    last = f" Comment={comment}" if comment else ""
    return (
        f"ReservationName={name} StartTime={start} EndTime={end} Duration=01:00:00 Nodes=n[1-2] NodeCnt=2 CoreCnt=8 "
        f"Features=(null) PartitionName=(null) Flags={flags} TRES=cpu=8 Users={users} Groups=(null) Accounts=(null) "
        f"Licenses=(null) State=INACTIVE BurstBuffer=(null) MaxStartDelay=(null){last}\n"
    )


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


@given(
    names=st.lists(st.lists(WORDS, min_size=1, max_size=3).map(" ".join), unique=True, max_size=4),
    users=st.lists(WORDS, min_size=1, max_size=3).map(",".join),
    comment=st.lists(st.sampled_from(["Users=eve", "StartTime=1", "Flags=MAINT", "für", "="])).map(" ".join),
)
def test_names_and_terms_are_read_whatever_the_comment_says(names, users, comment):
    text = "".join(shown(name, flags="SPEC_NODES", users=users, comment=comment) for name in ["gpuyard-hold", *names])

    found = parse(text, 5)

    each = {"nodes": ["n1", "n2"], "count": 0, "start": 0, "end": 3600, "read_at": 5, "flags": [], "lost": True}
    assert found == {name: {**each, "terms": [f"Users={users}"]} for name in names}


# 4 January 2027 is a Monday.
@pytest.mark.parametrize(
    ("flag", "now", "start"),
    [
        ("HOURLY", "2027-01-15T09:10", "2027-01-15T10:00"),
        ("DAILY", "2027-01-15T08:00", "2027-01-15T09:00"),
        ("DAILY", "2027-01-15T09:10", "2027-01-16T09:00"),
        ("WEEKDAY", "2027-01-15T12:00", "2027-01-18T09:00"),
        ("WEEKEND", "2027-01-12T12:00", "2027-01-16T09:00"),
        ("WEEKEND", "2027-01-03T12:00", "2027-01-04T09:00"),
        ("WEEKLY", "2027-01-15T12:00", "2027-01-18T09:00"),
    ],
)
def test_a_repeating_one_is_never_over_and_keeps_its_time_of_day(flag, now, start):
    recorded = parse(shown(start=at("2027-01-04T09:00"), end=at("2027-01-04T09:30"), flags=flag), 0)["course"]

    assert not is_over(recorded, at(now))
    assert creation_terms(recorded, at(now))[:2] == [f"StartTime={start}:00", f"EndTime={start[:-2]}30:00"]


def test_a_single_one_that_is_under_way_starts_now_and_one_that_has_ended_is_over():
    recorded = parse(shown(start=at("2027-01-04T09:00"), end=at("2027-01-04T10:00")), 0)["course"]

    assert creation_terms(recorded, at("2027-01-04T09:30")) == [
        "StartTime=now",
        "EndTime=2027-01-04T10:00:00",
        "Users=ada",
    ]
    assert not is_over(recorded, at("2027-01-04T09:30")) and is_over(recorded, at("2027-01-04T10:00"))
