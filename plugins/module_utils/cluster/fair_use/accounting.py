"""What slurmdbd holds and what is queued, as plain data.

A record's key is "qos NAME", "account NAME", "user NAME" (for the default account) or "member USER ACCOUNT" (an
association; one for a single partition has that as a fourth word). Its fields are spelled as sacctmgr takes them:
{"MaxWall": "60", "MaxTRESPerUser=gres/gpu": "4", "QOS+=normal": ""}.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...common.durations import slurm_seconds
from ...common.errors import GpuyardError
from ...common.process import output_of
from ...slurm import squeue
from ...slurm.live import is_finished

Fields = dict[str, str]
Records = dict[str, Fields]

USER_GPUS, ACCOUNT_GPUS = "MaxTRESPerUser=gres/gpu", "GrpTRES=gres/gpu"
_QOS = ("Name", "Priority", "GraceTime", "MaxWall", "MaxTRESPerUser", "Preempt", "Flags")
_ASSOCIATIONS = ("Account", "User", "Partition", "Fairshare", "GrpTRES", "MaxSubmitJobs", "DefaultQOS", "QOS")
JOB_FIELDS = ("JobID", "State", "UserName", "Account", "QOS", "Partition", "TimeLimit", "tres-alloc")


@dataclass(frozen=True)
class Queued:
    id: str
    user: str
    account: str = ""
    qos: str = ""
    partition: str = ""
    gpus: int = 0
    # None for no limit.
    minutes: int | None = None


@dataclass(frozen=True)
class Accounting:
    # None where they cannot be read yet, and `obstacle` says why.
    records: Records | None = None
    obstacle: str = ""
    # The fields that earlier runs set, and the associations that they made. All else is the admin's.
    owned: dict[str, list[str]] = field(default_factory=dict)
    made: list[str] = field(default_factory=list)
    enforced: bool = False
    # None where there is a queue that cannot be read.
    jobs: list[Queued] | None = field(default_factory=list)
    # The users of the controller's /etc/passwd, and whether it has more from LDAP or the like.
    local_users: list[str] = field(default_factory=list)
    has_directory: bool = False

    def to_json(self) -> str:
        return json.dumps(self, default=vars)


def accounting_from_json(text: str) -> Accounting:
    data = json.loads(text)
    return Accounting(**{**data, "jobs": data["jobs"] and [Queued(**job) for job in data["jobs"]]})


def read_records(cluster: str, env: Mapping[str, str]) -> Records:
    def show(what: str, columns: tuple[str, ...], *where: str) -> str:
        argv = ["sacctmgr", "--noheader", "--parsable2", "show", what, *where, f"format={','.join(columns)}"]
        return output_of(argv, env=env)

    # Without WOPLimits a parent's limits would pass for the record's own; with it, an inherited QOS is not shown.
    own = show("associations", _ASSOCIATIONS, f"Clusters={cluster}", "WOPLimits")
    inherited = show("associations", _ASSOCIATIONS, f"Clusters={cluster}")
    records = parse_records(show("qos", _QOS), own, inherited, show("users", ("User", "DefaultAccount")))
    if "account root" not in records:
        raise GpuyardError(f'slurmdbd does not know the cluster "{cluster}"')
    return records


def parse_records(qos: str, own: str, inherited: str, users: str) -> Records:
    records: Records = {}
    for row in _rows(qos, _QOS):
        times = {"GraceTime": str(slurm_seconds(row["GraceTime"]) or ""), "MaxWall": str(minutes(row["MaxWall"]) or "")}
        records[f"qos {row.pop('Name')}"] = _fields(row | times)
    for row in _rows(own, _ASSOCIATIONS):
        key = _key(row)
        records[key] = _fields(row | {"QOS": ""})
    for row in _rows(inherited, _ASSOCIATIONS):
        records.setdefault(_key(row), {}).update(_fields({"QOS": row["QOS"]}))
    for row in _rows(users, ("User", "DefaultAccount")):
        records[f"user {row.pop('User')}"] = _fields(row)
    return records


def read_queue(env: Mapping[str, str]) -> list[Queued]:
    return queued_in(squeue.read(JOB_FIELDS, "--states=all", env=env))


def queued_in(rows: list[squeue.Row]) -> list[Queued]:
    jobs = []
    for row in rows:
        job, state, user, account, qos, partition, limit, resources = (cell.replace("(null)", "") for cell in row)
        gpus = re.search(r"gres/gpu=(\d+)", resources)
        if not is_finished(state):
            jobs.append(Queued(job, user, account.lower(), qos, partition, int(gpus[1]) if gpus else 0, minutes(limit)))
    return jobs


def minutes(text: str) -> int | None:
    found = slurm_seconds(text)
    return None if found is None else -(-found // 60)


def _rows(text: str, columns: tuple[str, ...]) -> Iterator[dict[str, str]]:
    for line in filter(str.strip, text.splitlines()):
        cells = line.split("|")
        if len(cells) < len(columns):
            raise GpuyardError(f'Slurm printed "{line[:200]}" where {", ".join(columns)} were asked for')
        yield {name: cells[place].strip() for place, name in enumerate(columns)}


def _key(row: dict[str, str]) -> str:
    user, account, partition = row.pop("User"), row.pop("Account"), row.pop("Partition")
    return f"member {user} {account} {partition}".strip() if user else f"account {account}"


def _fields(row: Mapping[str, str]) -> Fields:
    fields = {}
    for name, value in row.items():
        for item in filter(None, value.split(",")):
            if name in ("QOS", "Preempt", "Flags"):
                fields[f"{name}+={item}"] = ""
            elif "TRES" in name:
                kind, _, count = item.partition("=")
                fields[f"{name}={kind}"] = count
            else:
                fields[name] = item
    return fields
