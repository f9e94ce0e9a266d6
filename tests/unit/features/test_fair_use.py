"""tests/real_slurm/test_fair_use.py holds the same to real daemons."""

import contextlib
import json
from dataclasses import replace

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.fair_use import (
    accounting,
    apply,
    changes,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.fair_use.accounting import (
    USER_GPUS,
    Accounting,
    Queued,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.durations import slurm_seconds
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import squeue
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import fair_use
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook import accounts
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.cluster.machines import A100, CPU
from tests.unit.cluster.site import Site

FRESH = Accounting({"qos normal": {}, "account root": {}, "member root root": {"QOS+=normal": ""}})
TEAM = "{gpus_per_user: 4, accounts: [{name: team, users: [ada], shares: 3}]}"
DEFAULTS = validated({})


def declared(text, people=(), testers=("nobody",)):
    own = validated({"slurm_fair_use": yaml.safe_load(text) if isinstance(text, str) else text})
    return fair_use.declared(own | {"gpuyard_users": [{"name": name} for name in people]}, testers)


def applied(wanted, before=FRESH, **more):
    done = changes.changes_of(wanted, before)
    return replace(Accounting(changes.after(before.records, done.each), "", done.owned, done.made, True), **more)


def by_hand(before, records):
    return replace(before, records=before.records | {k: before.records.get(k, {}) | v for k, v in records.items()})


def calls(wanted, before):
    return [" ".join(words) for words in changes.commands(changes.changes_of(wanted, before).each, "c")]


def config(text, version="24.11.5", **variables):
    site = Site(version, {"slurm_fair_use": yaml.safe_load(text), **variables}, n1=A100, n2=CPU)
    site.groups["slurm_database"] = ["head"]
    goal = site.plan().goal
    assert not goal.warnings
    return goal.files.config


@pytest.mark.parametrize("version", ["22.05.8", "24.11.5"])
def test_slurm_conf_enforces_limits_weighs_gpus_and_has_a_debug_partition(version):
    found = config("{default_time: 4h}", version, slurm_conf_extra={"AccountingStorageEnforce": "wckeys"})

    assert found.settings["accountingstorageenforce"] == "wckeys,associations,limits,qos,safe"
    assert (found.settings["preempttype"], found.settings["prioritytype"]) == ("preempt/qos", "priority/multifactor")
    gpu, debug = found.partitions["gpu"], found.partitions["debug"]
    assert (gpu.options["defaulttime"], gpu.options["tresbillingweights"]) == ("240", "CPU=1,GRES/gpu=100")
    assert (list(debug.nodes), debug.options["maxtime"], debug.options["default"]) == (["n1"], "30", "NO")
    assert "defaulttime" not in debug.options


def test_debug_is_as_closed_as_the_default_partition_and_the_admins_own_times_stay():
    options = {"AllowGroups": "lab", "defaulttime": "2:00:00", "Default": "YES"}
    partitions = [{"name": "short", "max_time": "1:00:00"}, {"name": "lab", "options": options}]

    found = config("{default_time: 4h}", slurm_partitions=partitions).partitions

    assert [each.options.get("defaulttime") for each in found.values()] == [None, "2:00:00", None]
    assert (found["debug"].options["allowgroups"], found["debug"].options["default"]) == ("lab", "NO")


def test_debug_can_be_left_out_or_be_the_admins():
    assert "debug" not in config("{debug_time: 0}").partitions
    assert "maxtime" not in config("{}", slurm_partitions=[{"name": "debug"}]).partitions["debug"].options


def test_it_is_off_by_default_and_needs_a_database():
    assert fair_use.for_slurm(DEFAULTS, {}) is None
    with pytest.raises(GpuyardError, match="in the group slurm_database"):
        fair_use.for_slurm(validated({"slurm_fair_use": {}}), {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{default_time: 12:00:00}", "default_time: found 43200"),
        ("{debug_time: soon}", "debug_time: found soon"),
        ("{gpus_per_user: -1}", "gpus_per_user: found -1"),
        ("{gpus_per_user: yes}", "gpus_per_user"),
        ("{gpu_per_user: 1}", "nearest one is gpus_per_user"),
        ("{accounts: [{name: Vision}]}", 'found "Vision"'),
        ("{accounts: [{name: a, users: ['x y=1']}]}", 'users: found "x y=1"'),
        ("{accounts: [{name: a}, {name: a}]}", "given twice"),
        ("{accounts: [{name: a, users: [root]}]}", "Slurm's own"),
        ("{accounts: [{name: a, qos: [fast]}]}", '"fast" is not under'),
        ("{qos: [{name: uncapped, max_time: 1h}]}", "takes only users"),
        ("{qos: [{name: a, grace_time: 1m}]}", "need preemptible: true"),
    ],
)
def test_bad_variables_are_refused_by_name(text, words):
    with pytest.raises(GpuyardError, match=words):
        fair_use.for_slurm(validated({"slurm_fair_use": yaml.safe_load(text)}), {"slurm_database": ["head"]})


def test_under_another_kind_of_preemption_there_is_no_way_round_the_cap():
    variables = validated({"slurm_fair_use": {}, "slurm_conf_extra": {"PreemptType": "preempt/partition_prio"}})

    assert "preemptible" not in str(fair_use.declared(variables, ()))


def test_the_first_run_in_words_and_in_calls():
    wanted = declared(TEAM, people=["ada", "ben", "cy"])

    said, made = changes.format_changes(changes.changes_of(wanted, FRESH).each), calls(wanted, FRESH)

    assert "Add user ben, cy in users: may use normal, may use preemptible, default QOS normal." in said
    assert "add user Name=ben,cy Cluster=c Account=users QOS=normal,preemptible DefaultQOS=normal" in made
    assert made[0] == "add qos Name=preemptible,uncapped"
    assert "modify qos where Name=normal set MaxTRESPerUser=gres/gpu=4" in made


def test_only_root_and_the_testers_are_past_the_cap_and_only_the_willing_are_preempted():
    records = applied(declared(TEAM, ["ben"], testers=["nobody", "ada"])).records

    free = {key: fields["DefaultQOS"] for key, fields in records.items() if "QOS+=uncapped" in fields}
    assert free == {"member root root": "uncapped", "member nobody users": "uncapped", "member ada team": "normal"}
    assert [name for fields in records.values() for name in fields if "Preempt" in name] == ["Preempt+=preemptible"]


def test_a_limit_taken_out_is_cleared_drift_is_repaired_and_the_rest_is_left():
    edits = {"qos normal": {"MaxWall": "60"}, "account team": {"Fairshare": "9"}, "qos own": {USER_GPUS: "1"}}
    before = by_hand(applied(declared(TEAM)), edits)

    assert calls(declared(TEAM.replace("gpus_per_user: 4, ", "")), before) == [
        "modify qos where Name=normal set MaxTRESPerUser=gres/gpu=-1",
        "modify qos where Name=normal set Flags-=DenyOnLimit",
        "modify account where Name=team Cluster=c set Fairshare=3",
    ]


def test_a_user_who_is_taken_out_keeps_the_queue_and_can_come_back():
    before = applied(declared(TEAM), jobs=[Queued("7", "ada", "team", "preemptible")])
    without = declared("{gpus_per_user: 4}")
    member = 'modify user where Name=ada Cluster=c Account=team Partitions="" set'

    assert calls(without, before)[1:] == [f"{member} MaxSubmitJobs=0"]
    assert calls(declared(TEAM), applied(without, before))[1:] == [f"{member} MaxSubmitJobs=-1"]


def test_an_association_made_by_hand_serves_its_user_and_is_never_closed():
    before = by_hand(FRESH, {"member ada team": {"QOS+=normal": ""}, "user ada": {"DefaultAccount": "team"}})

    assert "ada" not in str(calls(declared("{}", ["ada"]), before))
    released = applied(declared("{}"), applied(declared(TEAM), before)).records
    assert released["member ada team"] == {"QOS+=normal": "", "DefaultQOS": "normal"}


def test_a_second_account_given_by_hand_does_not_close_the_default_one():
    wanted = declared("{}", ["ben"])

    assert calls(wanted, by_hand(applied(wanted), {"member ben guests": {"QOS+=normal": ""}})) == []


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (Queued("7", "eve"), "job 7 of eve, who is not in an account"),
        (Queued("7", "ada", "old"), 'not in the account "old"'),
        (Queued("7", "ada", qos="own"), 'may not use the QOS "own"'),
        (Queued("7", "ada", gpus=5), "5 GPUs are above the cap of 4"),
        (Queued("7", "ada", qos="preemptible", minutes=61), "only 60 minutes"),
    ],
)
def test_a_job_that_would_be_stranded_stops_the_change(job, words):
    wanted = declared(TEAM.replace("{", "{qos: [{name: preemptible, max_time: 1h}], ", 1))
    fine = Queued("8", "ada", gpus=4)

    with pytest.raises(GpuyardError, match=words) as refusal:
        changes.changes_of(wanted, replace(FRESH, jobs=[job, fine]))

    assert "8" not in str(refusal.value)
    assert changes.changes_of(wanted, applied(wanted, jobs=[job])).each == []


def test_a_new_default_time_spares_the_jobs_that_were_queued_without_one():
    partitions = "PartitionName=a X=1 DefaultTime=NONE X=1 MaxTime=UNLIMITED\n"
    partitions += "PartitionName=b X=1 DefaultTime=01:00:00 X=1 MaxTime=UNLIMITED\n"
    lines = ["1 1 PENDING a UNLIMITED", "2 2 PENDING a 5:00", "3 1 RUNNING a UNLIMITED", "4 4 PENDING b UNLIMITED"]
    queue = [line.split() for line in lines]

    assert apply.at_risk(partitions, queue) == {"1": "UNLIMITED"}
    with pytest.raises(GpuyardError, match="array 1 short, and task 5"):
        apply.at_risk(partitions, [*queue, ["5", "1", "RUNNING", "a", "9:00"]])


USERS = st.lists(st.sampled_from(["ada", "ben", "nobody"]), unique=True)
NUMBERS = st.none() | st.integers(0, 2)
ACCOUNT = {"name": st.sampled_from(["a", "users"]), "users": USERS, "shares": NUMBERS, "gpus": NUMBERS}
QOS = {"name": st.sampled_from(["normal", "q"]), "users": USERS, "priority": NUMBERS, "preemptible": st.booleans()}
INVENTORIES = st.fixed_dictionaries(
    {
        "gpus_per_user": NUMBERS,
        "accounts": st.lists(st.fixed_dictionaries(ACCOUNT), unique_by=lambda each: each["name"]),
        "qos": st.lists(st.fixed_dictionaries(QOS), max_size=1),
    }
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(INVENTORIES, min_size=1, max_size=3))
def test_after_any_history_a_second_run_has_nothing_to_do_and_everyone_declared_can_submit(history):
    now = FRESH
    for inventory in history:
        wanted = declared(inventory, ["ben"])
        assert {call.split()[0] for call in calls(wanted, now)} <= {"add", "modify"}
        now = applied(wanted, now)

        assert changes.is_settled(changes.changes_of(wanted, now), now)
        for user in ("ben", "nobody", "root"):
            member = now.records[f"member {user} {now.records.get(f'user {user}', {}).get('DefaultAccount', 'root')}"]
            assert "MaxSubmitJobs" not in member and f"QOS+={member['DefaultQOS']}" in member


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_slurms_times_are_read(days, hours, minutes, seconds):
    assert (
        slurm_seconds(f"{days}-{hours:02}:{minutes}:{seconds}") == ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    )
    assert slurm_seconds(f"{days}-{hours}") == (days * 24 + hours) * 3600
    assert slurm_seconds(f"{minutes}:{seconds:02}") == minutes * 60 + seconds


def test_sacctmgr_and_squeue_are_read():
    records = accounting.parse_records(
        "long|5|00:02:00|2-00:00:00|cpu=9,gres/gpu=4|low|DenyOnLimit\n",
        "team|ada||1|||normal|\nteam|ada|gpu|1||0||\n",
        "team|ada||1||7|normal|long,normal\n",
        "ada|team\n",
    )
    queue = "3|PENDING|ada|(null)|normal|gpu|UNLIMITED|gres/gpu:a100=2,gres/gpu=2|\n4|FAILED|a|b|c|d|1:00|cpu=1|\n"

    assert [records["qos long"][name] for name in ("MaxWall", "GraceTime", USER_GPUS)] == ["2880", "120", "4"]
    assert records["member ada team"] == {"Fairshare": "1", "DefaultQOS": "normal", "QOS+=long": "", "QOS+=normal": ""}
    assert records["member ada team gpu"]["MaxSubmitJobs"] == "0"
    assert accounting.queued_in(squeue.parse(queue, accounting.JOB_FIELDS)) == [
        Queued("3", "ada", "", "normal", "gpu", 2, None)
    ]
    with pytest.raises(GpuyardError, match='printed "oops"'):
        squeue.parse("oops", accounting.JOB_FIELDS)


def test_the_plan_is_empty_once_applied_and_the_testers_of_every_host_count():
    def preview(before, conf_changes=(), **hosts):
        variables = {
            "slurm_fair_use": yaml.safe_load(TEAM) | {"default_time": "4h"},
            "_gpuyard_control": {"accounting": before.to_json(), "inventory": '{"addresses": {"db": "10.0.0.9"}}'},
            "inventory_hostname": "head",
            "groups": {"slurm_controller": ["head"], "slurm_compute": ["n1"], "slurm_database": ["db"]},
            "hostvars": {"head": {}, "n1": {}, **hosts},
        }
        return accounts.preview(variables, lambda value: value, "head", conf_changes)

    settled = applied(declared(TEAM, testers=["gpuyard-proof"]), jobs=[Queued("7", "ada")], local_users=["ada"])

    assert [key for key in settled.records if key.startswith("member gpuyard")] == [
        "member gpuyard-proof gpuyard-proof"
    ]
    assert preview(settled) == ([], {"removals": [], "warnings": []})
    assert preview(settled, head={"gpuyard_nccl_user": "ada"})[0] == ["Change user ada in team: may use uncapped."]
    assert "Add user probe" in str(preview(settled, n1={"gpuyard_verify_user": "probe"})[0])
    assert json.loads(preview(settled, ["partition gpu changes (DefaultTime)"])[1]["accounts"])["new_default_time"]
    busy = preview(Accounting(None, "no database", jobs=[Queued("7", "ada"), Queued("8", "eve")], local_users=["ada"]))[
        1
    ]
    assert busy["needed"] and json.loads(busy["accounts"])["storage"]["AccountingStorageHost"] == "10.0.0.9"
    (warning,) = busy["warnings"]
    assert "job 8 of eve, who is not in an account" in warning


@pytest.fixture
def controller(monkeypatch, tmp_path):
    """Its sacctmgr says yes to everything, and does nothing."""
    monkeypatch.setattr(apply.files, "STATE_DIR", tmp_path)
    monkeypatch.setattr(apply.daemon, "client", lambda _: contextlib.nullcontext({}))
    monkeypatch.setattr(apply, "read_settings", lambda _: {"accountingstoragetype": "slurmdbd", "clustername": "c"})
    monkeypatch.setattr(apply, "read_queue", lambda _: [])
    monkeypatch.setattr(apply, "read_records", lambda *_: FRESH.records)
    monkeypatch.setattr(apply, "output_of", lambda *_, **__: "cpu|\ngres|gpu\n")
    monkeypatch.setattr(apply, "run", lambda *_, **__: Outcome(0))
    return tmp_path / "fair-use.json"


def test_a_change_that_did_not_arrive_is_a_failure_and_stays_ours(controller):
    with pytest.raises(GpuyardError, match="Add user ada in team"):
        apply.apply(declared(TEAM), last=False)

    assert "member ada team" in apply.look().made


def test_a_database_that_is_not_ready_is_a_failure_before_slurm_conf_changes_and_after(controller, monkeypatch):
    def unreachable(*_):
        raise GpuyardError("Connection refused")

    monkeypatch.setattr(apply, "output_of", lambda *_, **__: "cpu|\n")
    monkeypatch.setattr(apply, "read_records", unreachable)

    with pytest.raises(GpuyardError, match=r"slurm\.conf stays as it is: Connection refused"):
        apply.apply(declared(TEAM), last=False)
    with pytest.raises(GpuyardError, match="does not count GPUs yet"):
        apply.apply(declared(TEAM), last=True)


@pytest.mark.parametrize(("text", "words"), [(json.dumps({"format": 2}), "newer gpuyard"), ("[", "is damaged")])
def test_a_newer_or_damaged_record_is_refused(controller, text, words):
    controller.write_text(text)

    with pytest.raises(GpuyardError, match=words):
        apply.look()


def test_a_changed_limit_is_named_with_its_old_value_and_many_new_users_take_one_line():
    wanted = declared(TEAM.replace("4", "8").replace("shares: 3", "gpus: 2"), [f"u{number}" for number in range(500)])

    said = changes.format_changes(changes.changes_of(wanted, applied(declared(TEAM))).each)

    assert said[:2] == [
        "Change QOS normal: GPUs per user 8 (was 4).",
        "Change account team: GPUs 2 (was not set), shares cleared (was 3).",
    ]
    assert len(said) == 3 and "and 490 more in users" in said[2]


@pytest.mark.parametrize("readable", [True, False])
def test_an_account_a_member_or_a_qos_that_goes_is_a_removal_once(readable):
    before, without = applied(declared(TEAM.replace("{", "{qos: [{name: fast}], ", 1))), declared("{}")

    assert changes.removals_of(without, before if readable else replace(before, records=None)) == [
        "The account team and its limits (slurm_fair_use).",
        "The QOS fast and its limits (slurm_fair_use).",
        "The right of ada to submit jobs in the account team.",
    ]
    assert changes.removals_of(without, applied(without, before)) == []


def test_another_limit_or_another_tester_is_no_removal():
    before = applied(declared(TEAM, testers=["gpuyard-proof"]))

    assert changes.removals_of(declared(TEAM.replace("gpus_per_user: 4, ", ""), testers=["ada"]), before) == []


def test_an_upgrade_from_a_release_whose_proof_ran_as_nobody_is_no_removal():
    before, now = applied(declared(TEAM, testers=["nobody"])), declared(TEAM, testers=["gpuyard-proof"])

    assert changes.removals_of(now, before) == []
    assert applied(now, before).records["member nobody users"]["MaxSubmitJobs"] == "0"


def test_a_misspelt_user_is_refused_and_an_unknown_one_is_warned_of():
    def check(user, found=FRESH, **controller):
        given = {"accounts": [{"name": "team", "users": [user]}]}
        variables = validated({"slurm_fair_use": given, "gpuyard_users": [{"name": "ada", "uid": 2001}]})
        return fair_use.check_users(variables, replace(found, **controller))

    with pytest.raises(GpuyardError, match=r"accounts\[0\].users: adda is not in gpuyard_users, but ada is"):
        check("adda")
    assert "Is it misspelt?" in check("adda", has_directory=True)[0]
    assert "has the user adda" in check("adda", by_hand(FRESH, {"member adda team": {}}))[0]
    assert "has the user zoe" in check("zoe")[0]
    assert check("ada") == check("adda", local_users=["adda"]) == check("zoe", has_directory=True) == []
