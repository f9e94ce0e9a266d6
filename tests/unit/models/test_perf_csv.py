import csv
import os
import resource
import signal

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.formats.models.results import perf_csv
from gpuyard.formats.models.results.verdict import Result

HEADER = (
    "model,n_gpus,nnodes,gpus_per_node,training_precision,pipeline,args,tags,docker_file,base_docker,docker_sha,"
    "docker_image,git_commit,machine_name,deployment_type,launcher,gpu_architecture,performance,metric,relative_change,"
    "status,build_duration,test_duration,dataname,data_provider_type,data_size,data_download_duration,build_number,"
    "additional_docker_run_options"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "perf.csv"


def add(path, key, **columns):
    perf_csv.append(path, [Result({"model": "m", "performance": "1", "metric": "x", **columns}, "SUCCESS")], key)


def column(path, name):
    with path.open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def in_child(work):
    if pid := os.fork():
        return pid
    code = 1
    try:
        work()
        code = 0
    except GpuyardError:
        code = 3
    finally:
        os._exit(code)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_extra_columns_follow_the_standard_ones(path):
    add(path, "a")
    assert path.read_text().splitlines()[0] == HEADER

    add(path, "b", batch="32")
    assert path.read_text().splitlines()[0] == f"{HEADER},batch"
    assert column(path, "batch") == ["", "32"]


def test_a_key_counts_once_and_only_while_its_rows_are_there(path):
    for key in "abab":
        add(path, key)
    assert len(column(path, "model")) == 2

    path.unlink()
    for key in "baba":
        add(path, key)
    assert len(column(path, "model")) == 2


def test_an_existing_file_keeps_its_bytes_its_mode_and_its_links(path):
    old = b"\xef\xbb\xbf" + HEADER.encode() + b',mine\r\n"caf\xe9",8.0'
    path.write_bytes(old)
    path.chmod(0o640)
    link = path.with_name("link.csv")
    link.symlink_to(path)
    add(link, "a")

    assert path.read_bytes().startswith(old + b"\r\nm,")
    assert (path.stat().st_mode & 0o777, link.is_symlink()) == (0o640, True)


def test_a_file_in_a_code_page_is_read_beside_the_rows_that_were_added(path):
    path.write_bytes("model,performance,metric,tags\ncafé,1,x,é\n".encode("cp1252"))
    add(path, "a", tags="é日")

    assert [row["tags"] for _, row in perf_csv.read(path)] == ["é", "é日"]


def test_an_older_file_gains_columns_and_no_cell_moves(path):
    path.write_text('mine,model,performance,metric\n"a,\nb",old,2,x,stray\n')
    add(path, "a", n_gpus="8")

    assert [column(path, name) for name in ("mine", "model", "n_gpus", "")] == [
        ["a,\nb", ""],
        ["old", "m"],
        ["", "8"],
        ["stray", ""],
    ]


@pytest.mark.parametrize("text", ["name,age\na,1\n", 'model,performance,metric\n"a,1,x\n'])
def test_any_other_file_is_refused_and_left_alone(path, text):
    path.write_text(text)
    for attempt in (lambda: perf_csv.check(path), lambda: add(path, "a")):
        with pytest.raises(GpuyardError, match=r"perf\.csv"):
            attempt()

    assert path.read_text() == text


def test_a_newer_journal_is_refused(path):
    path.with_name(".perf.csv.journal").write_text('{"format": 2}')
    with pytest.raises(GpuyardError, match="newer gpuyard"):
        add(path, "a")


def test_many_writers_lose_and_repeat_nothing(path):
    def write(writer):
        return in_child(lambda: [add(path, f"{writer}/{n}", model=f"{writer}/{n}", **{writer: "1"}) for n in range(4)])

    assert [exit_code(pid) for pid in [write(writer) for writer in "abcdabcd"]] == [0] * 8
    assert sorted(column(path, "model")) == [f"{writer}/{n}" for writer in "abcd" for n in range(4)]


@pytest.mark.parametrize(("handler", "code"), [(signal.SIG_IGN, 3), (signal.SIG_DFL, -signal.SIGXFSZ)])
def test_a_write_that_fails_or_is_killed_half_way_loses_nothing(path, handler, code):
    def write():
        signal.signal(signal.SIGXFSZ, handler)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) + 5,) * 2)
        add(path, "b")

    add(path, "a")
    old = path.read_bytes()

    assert exit_code(in_child(write)) == code
    assert path.read_bytes() == old
    for key in "cbb":
        add(path, key)
    assert len(column(path, "model")) == 3


def test_formulas_are_disarmed_and_numbers_and_options_are_not(path):
    plain = ["-1.5", "+2e3", "--x 1 --y=a,b", "-v", "'quoted'"]
    formulas = ["=1+1", " @SUM(A1)", "-2+3", "--x|y!A0", "-SUM(A1)", "\t+A1"]
    for text in plain + formulas:
        add(path, text, args=text)

    assert column(path, "args") == plain + [f"'{text}" for text in formulas]


@settings(max_examples=40)
@given(st.lists(st.text() | st.text("'=-a,;\"\r\n "), min_size=1, max_size=3))
def test_any_text_comes_back_unchanged_and_once(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("perf") / "perf.csv"
    for number, text in [*enumerate(texts)] * 2:
        add(path, str(number), model=text, **{f"extra{number}": text})

    assert [row["model"] for _, row in perf_csv.read(path)] == texts
