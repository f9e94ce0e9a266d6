"""Rendering, the site's names and the judging of states, without a Grid Engine."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.backends.sge import evidence, render, site
from gpuyard.client.client import Client
from gpuyard.core.records import Record
from gpuyard.core.request import NotAnswered
from gpuyard.core.run import Array, Artifact, Checkpoint, Job, Placement, Resources, Run, Target

JOB = Job("train", ("true",))
quick = settings(derandomize=True, max_examples=50, deadline=None, database=None)


def rendered(*jobs):
    return render.render(Record("20260101-000000-abcdefgh", Run("r", jobs), Target("sge"), "/w o'rk", Path()), {})


def test_an_array_is_one_qsub_that_counts_from_one():
    job = replace(JOB, array=Array(1000, 20), placement=Placement("a.q,b.q", nodes=("n1",), exclude=("n2.site",)))

    (call,) = [line for line in rendered(job).script.splitlines() if line.startswith("_submit ")]

    assert call.endswith("-q a.q,b.q -l 'hostname=(n1|n1.*)&!n2.site' -t 1-1000 -tc 20")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"resources": Resources(nodes=2)}, "several nodes"),
        ({"launcher": "mpi"}, "launcher mpi"),
        ({"checkpoint": Checkpoint()}, "checkpoint"),
        ({"image": "a.sqsh", "runtime": "pyxis"}, "pyxis"),
        ({"placement": Placement(exclude=("a|b",))}, "cannot name a host"),
        ({"options": {"sbatch": ("--x",)}}, "options for sbatch"),
        ({"options": {"qsub": ("-V",)}}, "-V shows all your variables"),
        ({"options": {"qsub": ("-N other",)}}, "-N is gpuyard's own"),
        ({"options": {"qsub": ("-pe smp 2-8",)}}, "one number of slots"),
        ({"options": {"qsub": ("gpu=1",)}}, "not an option of qsub"),
    ],
)
def test_what_would_make_the_job_wrong_is_refused_by_name(tmp_path, change, words):
    with pytest.raises(GpuyardError) as refused:
        Client(tmp_path).prepare(Run("r", (replace(JOB, **change),)), Target("sge"), ask=False)

    (fault,) = str(refused.value).splitlines()
    assert words in fault


def test_an_option_with_an_open_quote_is_refused():
    with pytest.raises(GpuyardError, match="cannot be split"):
        list(render.faults(Run("r", (replace(JOB, options={"qsub": ("-l 'a",)}),)), "/work"))


@pytest.mark.skipif(not shutil.which("shellcheck") and os.environ.get("CI") != "true", reason="needs shellcheck")
def test_the_scripts_pass_shellcheck(tmp_path):
    wanted = Resources(gpus_per_node=1, cpus_per_task=2, memory_mib=9, time_limit_s=60, exclusive=True)
    first = replace(JOB, image="/a.sqsh", resources=wanted, modules=("gcc",), outputs=(Artifact("a", "/a"),))
    request = rendered(first, Job("last", ("true",), after=("train",), incidental=True))
    (tmp_path / "batch.sh").write_text(request.files["jobs/train/batch.sh"])
    (tmp_path / "submit.sh").write_text(f"#!/bin/sh\n{request.script}")
    shutil.copy(Path(render.__file__).with_name("poll.sh"), tmp_path)

    done = subprocess.run(
        ["shellcheck", "--severity=warning", *os.listdir(tmp_path)], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("complexes", "call", "expected"),
    [
        (["gpu_mem gm MEMORY <= YES YES", "gpu g INT <= YES JOB"], "_gpus 2 '' ''", "-l gpu=2 "),
        (["ngpus n INT <= YES YES"], "_gpus 2 '' ''", "-l ngpus=0.666666 "),
        (["ngpus n INT <= YES YES"], "_gpus 6 '' ''", "-l ngpus=2 "),
        (["gpu g BOOL == YES NO", "tesla_gpus t RSMAP <= YES HOST"], "_gpus 1 '' ''", "-l tesla_gpus=1 "),
        (["gpu g INT <= YES JOB", "cards c INT <= YES JOB"], "_gpus 1 cards ''", "-l cards=1 "),
        (["a_gpu a INT <= YES JOB", "b_gpu b INT <= YES JOB"], "_gpus 1 '' ''", "no complex that plainly counts"),
        (["gpu g RSMAP <= YES YES"], "_gpus 1 '' ''", "whole GPUs for each slot"),
        (["gpu g INT <= YES JOB"], "_gpus 1 '' a100", "no complex for the type"),
        (["h_vmem h MEMORY <= YES NO", "m_mem_free m MEMORY <= YES YES"], "_memory 100", "[ -l m_mem_free=34M]"),
        (["h_vmem h MEMORY <= YES JOB"], "_memory 100", "[ -l h_vmem=100M]"),
        (["excl x BOOL EXCL YES YES"], "_exclusive", "[ -l excl=true]"),
    ],
)
def test_a_job_of_three_slots_asks_in_the_sites_own_terms(complexes, call, expected):
    script = f"""qconf() {{ echo "$LISTED"; }}\n{render.fragment("commands.sh")}{render.fragment("site.sh")}
        _slots=3; {call}; echo "[$_site]" """
    variables = {"PATH": os.defpath, "SGE_ROOT": "/sge", "LISTED": "\n".join(complexes)}

    done = subprocess.run(["sh", "-c", script], env=variables, capture_output=True, text=True)

    assert expected in done.stdout + done.stderr


@quick
@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 9), st.integers(1, 3)), max_size=4))
def test_ranges_of_tasks_are_read_whole(parts):
    text = ",".join(f"{first}-{first + more}:{step}" if more else str(first) for first, more, step in parts)

    assert list(site.parse_tasks(text)) == [n for at, more, step in parts for n in range(at, at + more + 1, step)]


@pytest.mark.parametrize("text", ["", "error: no qmaster", "<job_info><queue_info>", "<comunication_error/>"])
def test_a_broken_answer_is_no_empty_queue(text):
    with pytest.raises(NotAnswered):
        list(site.parse_queue(text))


def judged(lines, **more):
    return evidence.judge(evidence.Case(("a", None), None, evidence.StateFile.parse(lines), **more))


@quick
@given(
    st.lists(st.sampled_from(["started 1 n", "stopped 0", "exited 1", "overdue", "skipped 1 a"]) | st.text(max_size=5)),
    st.dictionaries(st.sampled_from(["failed", "exit_status", "category", "h_rt"]), st.text("0137:h_rt= ", max_size=9)),
    st.booleans(),
)
def test_nothing_but_a_clean_exit_is_a_success(lines, account, recent):
    assert judged(lines, account=account, recent=recent).state != "succeeded"


@pytest.mark.parametrize(
    ("lines", "more", "state"),
    [
        (["started 1 n"], {"recent": True}, "running"),
        (["started 1 n"], {}, "unknown"),
        (["started 1 n", "overdue", "exited 0"], {"cancelled": True}, "succeeded"),
        (["started 1 n", "overdue", "exited 3"], {}, "failed"),
        (["started 1 n", "overdue", "stopped 0"], {}, "timed_out"),
        (["started 1 n", "exited 1"], {"log": ["gpuyard: timed out after 5 s."]}, "timed_out"),
        (["started 1 n"], {"account": {"failed": "37 :", "ru_wallclock": "70s", "h_rt": "1:00:00"}}, "failed"),
        (["started 1 n"], {"account": {"failed": "37 :", "ru_wallclock": "3601s", "h_rt": "1:00:00"}}, "timed_out"),
    ],
)
def test_a_task_that_left_the_queue_is_judged_by_its_evidence(lines, more, state):
    assert judged(lines, **more).state == state
