"""Users' text arrives unchanged in a real shell, or is refused by name."""

import os
import shutil
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuyard
from gpuyard.client.client import Client
from gpuyard.core import shell, units
from gpuyard.core.run import JOB_FILES, JOB_ID, Job, Mount, Run, Target
from gpuyard.core.task_script import secrets_script, task_script
from gpuyard.core.validate import job_name, validate
from gpuyard.target.transports import Local
from gpuyard.target.transports.ssh import Ssh
from tests.support import stand_in_slurm

AWKWARD = st.sampled_from([*" \t\n\r'\"`$\\#%*?!~&|;<>(){}[]=-é", "$(id)", "{{ x }}", "\udcff"])
TEXT = st.lists(AWKWARD | st.characters(codec="utf-8", min_codepoint=1), max_size=12).map("".join)
FILE = TEXT.map(lambda text: text.replace("/", "") + "f").filter(lambda text: not text.startswith("~"))


def run_task(job, folder, program="sh", env=None):
    (folder / "task.sh").write_bytes(shell.encoded(task_script(job)))
    done = subprocess.run([program, folder / "task.sh"], capture_output=True, env=os.environ | (env or {}), check=True)
    return os.fsdecode(done.stdout)


@pytest.mark.parametrize("program", ["sh", "bash"])
@settings(max_examples=60)
@given(argument=TEXT, value=TEXT, secret=TEXT, name=TEXT.map(lambda text: "in" + text.replace("/", "")))
def test_an_argument_a_variable_a_secret_and_a_folder_arrive(tmp_path_factory, program, argument, value, secret, name):
    folder = tmp_path_factory.mktemp("job").resolve()
    (folder / name).mkdir()
    (folder / "secrets.sh").write_bytes(shell.encoded(secrets_script({"S": secret})))
    command = ("sh", "-c", 'printf "%s\\0" "$1" "$V" "$S" "$PWD"', "sh", argument)
    job = Job("a", command, environment={"V": value}, secrets=("S",), workdir=str(folder / name))

    assert run_task(job, folder, program).split("\0")[:4] == [argument, value, secret, str(folder / name)]


@pytest.fixture(scope="module")
def queued(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield stand_in_slurm.install(tmp_path_factory.mktemp("slurm"), patch)


@settings(max_examples=25)
@given(name=TEXT, variable=st.just("V") | TEXT, value=TEXT | st.just("a\0b"), folder=FILE, file=FILE, link=FILE)
def test_a_submitted_job_gets_its_name_variable_and_snapshot(
    tmp_path_factory, queued, name, variable, value, folder, file, link
):
    source = tmp_path_factory.mktemp("code") / folder
    (source / folder).mkdir(parents=True)
    (source / folder / file).write_text("content")
    (source / folder / "link").symlink_to(link * 3)
    command = ["sh", "-c", 'printenv "$1"; cat "./$2"; readlink link; printf %s "${PWD##*/}"', "sh", variable, file]

    try:
        run = gpuyard.submit(command, name=name, env={variable: value}, snapshot=source, workdir=folder, host="login")
    except GpuyardError as error:
        assert repr(value) in str(error) if "\0" in value else f"{variable!r} cannot name a variable" in str(error)
        return

    assert run.status().name == (name or "sh")
    assert stand_in_slurm.run_task(Client().records.find(run.id)) == f"{value}\ncontent{link * 3}\n{folder}"


@settings(max_examples=40)
@given(FILE, FILE)
def test_a_mount_reaches_the_batch_scripts_list_or_is_refused(source, target):
    try:
        run = Run("r", (Job("a", ("true",), "/x.sqsh", mounts=(Mount(f"/{source}", f"/{target}"),)),))
        request = Client().prepare(run, Target(folder="/shared"), ask=False)[1]
    except GpuyardError as error:
        assert repr(f"/{source}") in str(error) or repr(f"/{target}") in str(error)
        return
    line = next(line for line in request.files["jobs/a/batch.sh"].split("\n") if line.startswith("_mounts=("))

    done = subprocess.run(["bash"], input=shell.encoded(line + '; printf "%s\\0" "${_mounts[@]}"'), capture_output=True)

    assert f"/{source}:/{target}:rw" in os.fsdecode(done.stdout).split("\0")


def test_stand_ins_unsetting_and_prepending(tmp_path):
    job = Job(
        "a",
        ("sh", "-c", 'echo "$1 $SOCKET ${GONE-unset} $OLD $NEW"', "sh", f"{JOB_FILES}/x"),
        environment={"SOCKET": f"/run/$a-{JOB_ID}", "GONE": None},
        prepend={"OLD": "/first", "NEW": "/only"},
    )

    said = run_task(job, tmp_path, env={"GPUYARD_JOB_ID": "12", "GONE": "here", "OLD": "/lib"})

    assert said == f"{tmp_path}/files/x /run/$a-12 unset /first:/lib /only\n"


@given(TEXT)
def test_any_name_gives_a_valid_job_name(text):
    validate(Run(text, (Job(job_name(text), ("true",)),)))

    assert job_name(job_name(text)) == job_name(text).rstrip("_.-")


@settings(max_examples=30)
@given(TEXT, st.binary(max_size=50))
def test_a_script_and_its_input_stay_apart(text, data):
    reply = Local().execute(f"printf %s {shell.word(text)}; cat; exit 3", data)

    assert (reply.code, reply.output) == (3, shell.encoded(text) + data)


def test_what_a_login_shell_prints_is_not_part_of_the_reply(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text('for last; do :; done; echo Welcome; exec sh -c "$last"')
    monkeypatch.setenv("GPUYARD_SSH", f"{shutil.which('sh')} {tmp_path / 'ssh'}")

    assert Ssh("login").execute("echo '$x'; cat", b"\xff").output == b"$x\n\xff"


def test_a_host_cannot_be_an_option_of_ssh():
    with pytest.raises(GpuyardError, match="is not a host"):
        Ssh("-oProxyCommand=x")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("5:30", 330),
        ("12:00:00", 43200),
        ("2-12", 216000),
        ("1-0:30", 88200),
        ("10-00:00:01", 864001),
        (" 1H 30m\r\n", 5400),
        ("1.5h", 5400),
        ("45s", 45),
    ],
)
def test_times(text, seconds):
    assert units.seconds(text) == seconds


@pytest.mark.parametrize(("text", "size"), [("512", 512), ("16G", 16384), ("1.5 gib", 1536), ("1TB", 2**20), ("1k", 1)])
def test_sizes(text, size):
    assert units.mebibytes(text) == size


@given(st.text("0123456789:-.dhmsgGiB ²٣", max_size=10))
def test_anything_else_is_a_positive_number_or_a_clear_error(text):
    for read in (units.seconds, units.mebibytes):
        try:
            assert read(text) > 0
        except GpuyardError as error:
            assert "Write" in str(error)
