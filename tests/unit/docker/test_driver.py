"""The driver's schedule, with a runner and a clock that the test steers, and its choice of simulated GPUs."""

import os

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler import (
    environment,
    gpus,
    lifecycle,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.docker import gpu_options
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import JobPlan, Plan
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.runner import (
    Ended,
    RunnerDown,
    Running,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.schedule import Schedule

from gpuyard.lab.simulation import Card
from tests.support.docker_runs import simulate


class Stage:
    """A Runner whose tasks end when the test says so."""

    def __init__(self, work, *jobs, at_once=None):
        self.work, self.plan = work, Plan("run", list(jobs), at_once)
        self.now, self.news, self.started, self.signals, self.answers = 1000, {}, [], [], True
        for job in jobs:
            (work / "jobs" / job.name).mkdir(parents=True)

    def rounds(self, seconds=0, **ends):
        """Each round has a new driver, which knows only what the last one saved."""
        self.now += seconds
        self.news |= ends
        for _ in range(3):
            schedule = Schedule(self.work, self.plan, self, lambda: self.now)
            schedule.follow()
            schedule.start()
        return self.states()

    def states(self, trouble=""):
        return [row[2] for row in lifecycle.report(self.work, self.plan, trouble)["tasks"]]

    def gpus_in_use(self):
        return {}

    def start(self, task, variables, claim):
        self.started.append(f"{task.job.name}{variables['GPUYARD_ATTEMPT']}")
        self.news[task.job.name] = Running(self.now)

    def look(self, tasks):
        if not self.answers:
            raise RunnerDown("down")
        return {task: self.news[task.job.name] for task in tasks}

    def signal(self, task, name):
        self.signals.append(name)
        return True

    def remove(self, task):
        pass


def test_jobs_that_go_one_at_a_time_all_run_whatever_fails(tmp_path):
    stage = Stage(tmp_path, JobPlan("a"), JobPlan("b", after=["a"]), JobPlan("c", after=["b"]), JobPlan("d"), at_once=1)

    assert stage.rounds() == ["running", "pending", "pending", "pending"]
    assert stage.rounds(a=Ended(1)) == ["failed", "skipped", "skipped", "running"]
    assert stage.started == ["a1", "d1"]


def test_signals_come_in_order_and_requeues_are_bounded(tmp_path):
    job = JobPlan("a", time_limit_s=100, grace_s=30, checkpoint_signal="USR1", checkpoint_before_s=10, requeues=1)
    stage = Stage(tmp_path, job)
    sent = []
    for seconds in (0, 89, 1, 10, 29, 1):
        stage.rounds(seconds)
        sent.append(stage.signals[:3])

    assert sent == [[], [], ["USR1"], ["USR1", "TERM"], ["USR1", "TERM"], ["USR1", "TERM", "KILL"]]
    assert stage.rounds(a=Ended(137)) == ["running"]
    stage.rounds(90)
    assert stage.rounds(a=Ended(0)) == ["timed_out"]
    assert stage.started == ["a1", "a2"]


@pytest.mark.parametrize(("cancel", "state"), [(False, "failed"), (True, "cancelled")])
def test_a_crash_or_a_cancel_is_never_requeued(tmp_path, cancel, state):
    stage = Stage(
        tmp_path, JobPlan("a", time_limit_s=100, checkpoint_signal="USR1", checkpoint_before_s=10, requeues=3)
    )
    stage.rounds()
    if cancel:
        stage.rounds(95)
        (tmp_path / "cancelled").write_text("a\n")
        stage.rounds()

    assert stage.rounds(a=Ended(1)) == [state]
    assert stage.started == ["a1"]


def test_an_engine_that_does_not_answer_ends_nothing_but_a_cancel_still_reaches_waiting_jobs(tmp_path):
    stage = Stage(tmp_path, JobPlan("a"), JobPlan("b", after=["a"]))
    stage.rounds()
    stage.answers = False
    (tmp_path / "cancelled").write_text("b\n")

    with pytest.raises(RunnerDown):
        stage.rounds()

    assert stage.states("down") == ["unknown", "cancelled"]
    stage.answers = True
    assert stage.rounds(a=Ended(0)) == ["succeeded", "cancelled"]


def test_a_new_attempt_is_announced_on_a_line_of_its_own(tmp_path):
    stage = Stage(tmp_path, JobPlan("a", time_limit_s=9, checkpoint_signal="USR1", checkpoint_before_s=1, requeues=1))
    stage.rounds()
    stage.rounds(8)
    (tmp_path / "jobs/a/output.log").write_text("50%")
    stage.rounds(a=Ended(0))

    assert (tmp_path / "jobs/a/output.log").read_text().endswith("50%\ngpuyard: attempt 2 of job a\n")


def test_a_cancel_ends_a_large_array_without_a_file_for_each_copy(tmp_path):
    stage = Stage(tmp_path, JobPlan("a", size=2000, limit=1))
    stage.rounds()
    (tmp_path / "cancelled").write_text("a\n")
    stage.rounds()

    assert stage.rounds(a=Ended(0)) == ["cancelled"] * 2000
    assert len(list((tmp_path / "jobs/a").iterdir())) < 5


@pytest.fixture
def cards(tmp_path, monkeypatch):
    gpus.hardware.cache_clear()
    yield lambda *cards: simulate(tmp_path, monkeypatch, *cards)
    gpus.hardware.cache_clear()


def test_amd_jobs_get_the_lowest_free_render_nodes_and_their_group(cards, tmp_path):
    cards(*[Card("mi210")] * 4)
    group = os.getgid() or 109
    os.chown(tmp_path / "root/dev/dri/renderD131", -1, group)

    first = gpus.claim(JobPlan("a", gpus=1, gpu_choice=[3, 1]), dict)
    second = gpus.claim(JobPlan("b", gpus=3), dict)
    assert "4 of the 4" in gpus.claim(JobPlan("c", gpus=1), dict)
    first.close()
    third = gpus.claim(JobPlan("c", gpus=1), dict)

    assert gpu_options(first.gpus)[1:3] == ["--device=/dev/kfd", "--device=/dev/dri/renderD129"]
    assert gpu_options(second.gpus)[2:] == [
        *(f"--device=/dev/dri/renderD{minor}" for minor in (128, 130, 131)),
        f"--group-add={group}",
    ]
    assert third.gpus == first.gpus
    second.close()
    third.close()


def test_nvidia_gpus_and_mig_slices_are_named_by_uuid(cards):
    cards(Card("t4"), Card("a100", mig=("3g.20gb", "3g.20gb")))
    whole, *slices = gpus.hardware().gpus

    assert gpu_options([whole, slices[0]])[-1] == f'--gpus="device={whole.uuid},{slices[0].uuid}"'
    assert (whole.uuid[:4], slices[0].uuid[:4]) == ("GPU-", "MIG-")
    assert gpus.candidates(JobPlan("a", gpus=2, gpu_type=slices[0].type), gpus.hardware()) == slices


def test_a_container_is_given_nvidias_device_files_by_name_so_that_a_reload_of_systemd_leaves_them(cards):
    cards(Card("t4"), Card("t4"))
    first, second = gpus.hardware().gpus

    words = gpu_options([second])

    assert {"--device=/dev/nvidiactl", f"--device={second.devices[0]}"} <= set(words)
    assert f"--device={first.devices[0]}" not in words


@pytest.mark.parametrize(
    ("first", "by_number"),
    [(Card("t4"), True), (Card("a100", mig=("3g.20gb",)), False), (Card("t4", state="fallen"), False)],
)
def test_a_local_job_gets_its_gpus_by_number_unless_cuda_may_count_otherwise(cards, first, by_number):
    cards(first, Card("t4"))
    last = gpus.hardware().gpus[-1]

    assert environment.gpu_variables([last]) == {
        "CUDA_VISIBLE_DEVICES": "1" if by_number else last.uuid,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (JobPlan("a", gpus=3), "asks for 3 GPUs, but .* has 2"),
        (JobPlan("a", gpus=2, gpu_choice=[1]), "2 GPUs among 1, but .* has 1"),
        (JobPlan("a", gpus=1, gpu_choice=[0, 5]), "names GPU 5"),
        (JobPlan("a", gpus=1, gpu_type="h100"), '1 GPU of type "h100"'),
    ],
)
def test_gpus_that_the_machine_lacks_are_refused(cards, job, words):
    cards(Card("mi210"), Card("mi210"))

    with pytest.raises(GpuyardError, match=words):
        gpus.claim(job, dict)
