"""Batch scripts and sbatch's spellings, up to the point where Slurm is asked. tests/real_slurm goes on from there."""

import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import gpuyard
from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.formats.command.sbatch import syntax
from gpuyard.formats.command.sbatch.syntax import Option
from tests.support import stand_in_slurm

SCRIPT = """\
#!/bin/bash
#SBATCH --nodes=2
#SBATCH --gres=gpu:8
#SBATCH --partition=gpu
#SBATCH --time=12:00:00
srun python train.py
"""
ASKED = {"--nodes=2", "--gres=gpu:8", "--partition=gpu", "--time=0-12:00:00"}


@pytest.fixture(autouse=True)
def queued(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return stand_in_slurm.install(tmp_path, monkeypatch)


def write(*lines, body="true"):
    Path("job.sh").write_text("\n".join(["#!/bin/sh", *(f"#SBATCH {line}" for line in lines), body, ""]))
    return "job.sh"


def dry_run(*words):
    return CliRunner().invoke(main, ["submit", "--dry-run", *words], catch_exceptions=False)


def asked(*words):
    """sbatch's options, less the log's."""
    result = dry_run(*words)
    assert result.exit_code == 0, result.output
    return set(shlex.split(result.stdout.splitlines()[-1])[5:])


def refusal(*words):
    result = dry_run(*words)
    assert result.exit_code, result.output
    return result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "job.sh",
        "./job.sh a --b",
        "bash job.sh",
        "/bin/bash -eo pipefail job.sh",
        "--snapshot job.sh",
        "--host=h job.sh",
    ],
)
def test_the_lines_count_however_the_script_is_named(words):
    Path("job.sh").write_text(SCRIPT)

    assert asked(*words.split()) == ASKED


@pytest.mark.parametrize("saved", [SCRIPT.replace("\n", "\r\n"), f"\ufeff{SCRIPT}", SCRIPT.replace("=", "\t")])
def test_a_script_from_another_editor_is_the_same_job(saved):
    Path("job.sh").write_bytes(saved.encode())

    assert asked("job.sh") == ASKED
    assert "\r" not in (text := gpuyard.dry_run(["job.sh"])) and "\ufeff" not in text


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (SCRIPT.encode("utf-16"), "UTF-16"),
        (SCRIPT.encode("utf-16-le"), "UTF-16"),
        (b"#SBATCH -N2\ntrue\n", "job.sh:1: a batch script has to start with its interpreter"),
        (b"#!/bin/sh\n#SBATCH -N2\n#PBS -l nodes=4\n", "job.sh:3: sbatch would also read this #PBS line"),
    ],
)
def test_a_file_that_cannot_be_taken_says_why(content, complaint):
    Path("job.sh").write_bytes(content)

    assert complaint in refusal("job.sh")


@pytest.mark.parametrize(
    ("lines", "flags", "expected"),
    [
        ("-N2 -t5 -p a", "--nodes=1 --time=1h --partition=b", "--nodes=1 --time=0-01:00:00 --partition=b"),
        ("--mem-per-cpu=1G --cpus-per-gpu=2", "--mem=2G -c3", "--mem=2048M --cpus-per-task=3"),
        ("--mem=1G", "--mem-per-gpu=2G", "--mem-per-gpu=2G"),
        ("--gres=gpu:8,scratch:5", "--gpus=a100:1", "--gres=gpu:a100:1,scratch:5"),
        ("--gres=gpu:8", "--gpus=0", ""),
        ("--gpus=8", "--gres=gpu:2", "--gres=gpu:2"),
        ("--gres=gpu:8", "-G 2", "--gpus=2"),
        ("--gpus-per-node=8", "--gpus=2", "--gpus-per-node=2"),
        ("--gpus-per-node=8", "--gpus-per-node=2", "--gpus-per-node=2"),
        ("--array=1-100", "--array=3,7", "--array=3-7:4"),
        ("--array=5", "", "--array=5-5"),
        ("--mem=16 -n 32 --plugin-option x", "", "--mem=16M --ntasks=32 --plugin-option=x"),
        ("--no-requeue", "--requeue", "--requeue"),
    ],
)
def test_flags_win_and_nothing_is_added(lines, flags, expected):
    assert asked(*flags.split(), write(lines)) == set(expected.split())


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--mem 4G --gres gpu:a100:2 -J x --cpus-per-task 3", "--memory 4G --gpus a100:2 --name x --cpus 3"),
        ("--gpus-per-node 2 --ntasks-per-node 2 -A a -q q", "--gpus 2 --tasks-per-node 2 --account a --qos q"),
        ("-N 2 -n 8 --gpus-per-task 1", "--nodes 2 --tasks-per-node 4 --gpus 4"),
        ("-w g[1-2] -G 4 -C a -x g3", "--nodelist g[1-2] --gpus 2 --constraint a --exclude g3"),
        ("--gres gpu -a 1,2", "--gpus 1 --array 1-2"),
        ("--mem 0 --time UNLIMITED", "--sbatch=--mem=0 --sbatch=--time=UNLIMITED"),
        ("--memory 0 -t 0", "--sbatch=--mem=0 --sbatch=--time=UNLIMITED"),
        ("--reservation r -H", "--sbatch=--reservation=r --sbatch=--hold"),
    ],
)
def test_sbatchs_spellings_are_flags(theirs, ours):
    assert asked(*theirs.split(), "true") == asked(*ours.split(), "true")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--memory 0.5", "0.5 MiB, where 0.5 GiB"),
        ("--mem 16", "Write 16G, or 16M"),
        ("--mem 1G --memory 2G", "Keep one"),
        ("-N 2 -n 3", "--ntasks=3: Every node has to get as many"),
        ("-N 2 -G 3", "--gpus=3: Each of the 2 nodes"),
        ("-o log", "--output is gpuyard's own"),
        ("--backend local --reservation r", "--reservation=r: Only Slurm"),
        ("--backend k8s --image i --mem 0", "--mem=0: the backend k8s"),
        ("missing.sbatch", "no batch script missing.sbatch"),
    ],
)
def test_a_slip_or_a_flag_that_cannot_be_honoured_is_refused(flags, complaint):
    assert complaint in refusal(*flags.split(), "true")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("hetjob", "heterogeneous"),
        ("--dependency=singleton", "no effect"),
        ("--wait", "give --wait to gpuyard"),
        ("--container-image=x", "give --image"),
        ("--time=soon", "not a time"),
        ("--nodes = 2", "'2' is not an option"),
        ("\N{EN DASH}-nodes=2", "is not an option"),
        ("--gpu=2", "could be --gpu-bind or"),
        ("-Z", "no option -Z"),
        ("--account", "has no value"),
        ("-J 'a", "never closed"),
    ],
)
def test_a_line_that_cannot_be_honoured_is_refused_with_its_place(line, complaint):
    said = refusal(write("-c2", line, "-c3"))

    assert "job.sh:3: " in said and complaint in said


@pytest.mark.parametrize("line", ["--gres=gpu:2", "--gpus-per-node=a100:2", "--gpus=4", "--gpus-per-task=1"])
def test_a_script_with_gpus_has_them_checked(line):
    assert asked(write(line)) == {line}
    assert "\n_check_gpus " in gpuyard.dry_run(["job.sh"])


def test_a_carriage_return_within_a_line_is_kept():
    assert "tr -d '\r'\n" in gpuyard.dry_run([write("-c1", body="tr -d '\r'")])


def test_a_script_that_calls_srun_and_has_no_lines_is_not_left_to_hang():
    script = write(body="srun python train.py")

    assert "add --launcher script" in refusal("--nodes=2", "sh", script)
    assert "--nodes=2" in asked("--nodes=2", "--launcher=script", script)
    assert "--nodes=2" in asked("--nodes=2", "--launcher=direct", "sh", script)
    assert "--nodes=2" in asked("--nodes=2", "sh", write(body="# srun a\nsrun --overlap b"))


def test_an_srun_in_a_variable_is_not_left_to_hang():
    assert "add --launcher script" in refusal("sh", write(body='LAUNCH="srun -n1"\n${LAUNCH} python train.py'))


@pytest.mark.parametrize("body", ['echo "next (srun is not used)"', "cat > next.sh <<'END'\nsrun x\nEND\ntrue"])
def test_an_srun_that_is_only_printed_is_not_refused(body):
    assert gpuyard.dry_run(["sh", write(body=body)])
    assert gpuyard.dry_run([write("-c1", body=body)], backend="local")
    assert "calls srun" in refusal("sh", write(body=f"{body}\nsrun y"))


def test_lines_that_are_not_read_are_named():
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -c2\n #SBATCH -c3\n##SBATCH -c4\nset -e\n#SBATCH -c5\n")

    assert asked("job.sh") == {"--cpus-per-task=2"}
    assert [line.split()[1] for line in dry_run("job.sh").stderr.splitlines()] == ["job.sh:3:", "job.sh:6:"]
    assert "are not read" in dry_run("--launcher=direct", "./job.sh").stderr
    assert "are not read" in dry_run("env", "A=1", "bash", "job.sh").stderr
    assert "Leave out --launcher mpi" in refusal("--launcher=mpi", "./job.sh")


@pytest.mark.parametrize("options", [{}, {"sbatch": ["--clusters=wice"]}, {"sbatch": ["-M", "wice"]}])
def test_a_cluster_becomes_the_targets(options):
    run = gpuyard.submit([write("-M other" if options else "-M wice")], **options)

    record = Client().records.find(run.id)
    assert (record.target.cluster, record.run.jobs[0].options) == ("wice", {})


def test_two_scripts_of_one_name_are_not_chosen_between(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / write("-c2")).write_text(SCRIPT)

    with pytest.raises(gpuyard.GpuyardError, match="both here and on login, and the two differ"):
        gpuyard.submit(["./job.sh"], host="login")


def test_another_backend_takes_what_it_can(caplog):
    body = 'cd "$SLURM_SUBMIT_DIR"; echo "$SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $A $1" *'
    script = write("-J small -n1 -a 0-1 -t 5 --export=ALL,A=b", "-o %j.out", body=body)

    run = gpuyard.submit([script, "c"], backend="local")

    assert run.wait(timeout=120).state == "succeeded"
    assert list(run.logs(index=1)) == ["small 1 1 b c job.sh\n"]
    assert "--output=%j.out writes no file" in caplog.text


@pytest.mark.parametrize(
    ("flags", "line", "body", "complaint"),
    [
        ("--backend=local", "--mail-type=END", "true", "job.sh:2: --mail-type=END: Only Slurm"),
        ("--backend=local", "-M wice", "true", "--clusters"),
        ("--backend=local", "-c1", "A=1 srun x", "job.sh:3: srun: on the backend local"),
        ("--backend=local", "-c1", "echo ${SLURM_X:-} $SLURM_JOB_NODELIST", "job.sh:3: SLURM_JOB_NODELIST"),
        ("--backend=k8s --image=i", "-N2", "true", "--nodes=2: on the backend k8s"),
        ("--image=i.sqsh", "-n4", "true", "--ntasks-per-node=4: with --image"),
        ("--checkpoint", "-c1", "srun x", "srun: with --checkpoint"),
    ],
)
def test_what_needs_slurms_batch_step_is_refused_by_name_elsewhere(flags, line, body, complaint):
    assert complaint in refusal(*flags.split(), write(line, body=body))


VALUES = st.text(st.characters(codec="utf-8", exclude_characters="\0\n"), min_size=1, max_size=8)


@given(st.lists(st.tuples(st.sampled_from(sorted(syntax.NEED_A_VALUE)), VALUES, st.integers(0, 3)), max_size=5))
def test_options_come_back_in_whichever_way_they_are_written(written):
    def line(name, value, way):
        quoted = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        short = f"-{syntax.LETTERS[name]}" if syntax.LETTERS[name] else f"--{name} "
        return f"#SBATCH {[f'--{name}=', f'--{name} ', short, f'{short} '][way]}{quoted} # remark\n"

    found = syntax.directives("".join(line(*each) for each in written), "f")

    assert found == [syntax.option(name, value, f"f:{n}") for n, (name, value, _) in enumerate(written, 1)]


@given(st.lists(st.sampled_from(["#SBATCH", "\n", *" \t-=\\'\"#:NHk1", "--mem", "--n", "hetjob"]), max_size=15))
def test_any_text_gives_options_or_an_error_with_a_place(pieces):
    try:
        assert all(isinstance(each, Option) and each.name for each in syntax.directives("".join(pieces), "f"))
    except gpuyard.GpuyardError as error:
        assert str(error).startswith("f:")
