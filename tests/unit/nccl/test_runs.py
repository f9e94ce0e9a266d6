import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook import variables as site
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.cli.nccl import run as run_command
from gpuyard.core.run import JOB_ID, Mount, Placement
from gpuyard.formats.nccl import variables
from gpuyard.formats.nccl.request import Request
from gpuyard.formats.nccl.run import runs
from tests.unit.nccl.logs import log, row, verdict

WATCH = Path(runs.__file__).with_name("watch.sh")


def job(nodes=2, gpus=8, build=None, **asked):
    return runs.collective_run(runs.Plan(Request(**asked), nodes, gpus, build)).jobs[0]


def gpuyard(*words):
    return CliRunner().invoke(main, ["nccl", *words], catch_exceptions=False)


def from_variables(**given):
    named = {f"gpuyard_nccl_{name}": value for name, value in given.items()}
    variables.check_yaml(named)
    return variables.read_request(site.validated(named, "nccl"))


def test_googles_example_is_submitted_as_it_is_published():
    options = "-b 1G -e 8G -f 2 -g 1 -w 5 --iters 40 -c 0"
    srun = "--mpi=pmi2 --cpu-bind=verbose --export=ALL"
    binary = "/nccl/nccl-tests/build/all_reduce_perf"
    rest = f"--image docker://nvcr.io#nvidia/pytorch:23.10-py3 --mount /home/me:/nccl --binary {binary} --fabric TCPX"

    result = gpuyard("run", "--dry-run", "--host", "unreachable.invalid", *f"{options} {srun} {rest}".split())

    assert result.exit_code == 0
    for text in (f"{binary} {options}\n", srun, "--ntasks=16", "--gres=gpu:8", "/home/me:/nccl:rw", "Assumed: each"):
        assert text in result.stdout


def test_our_own_test_runs_checked_and_insists_on_the_gpus_that_it_was_given():
    assert job().launcher == "ranks"
    assert " --backend nccl " in " ".join(job().command) and job().command[-2:] == ("-c", "1")
    assert " --backend gloo " in " ".join(job(gpus=0).command)


def test_a_build_is_mounted_read_only_and_started_with_mpi():
    built = job(build="/home/me/b", image="/x.sqsh", collective="all_gather", gpus_per_task=4)

    assert "/home/me/b/build/all_gather_perf" in built.command
    assert (built.launcher, built.resources.tasks_per_node) == ("mpi", 2)
    assert built.mounts == (Mount("/home/me/b", "/home/me/b", True),)


def test_tcpx_has_its_variables_and_mounts_on_several_nodes():
    tcpx = job(fabric="tcpx", image="/x.sqsh")

    assert tcpx.environment["NCCL_NET"] == "GPUDirectTCPX_v7"
    assert tcpx.environment["NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX"] == f"/run/tcpx-{JOB_ID}"
    assert tcpx.prepend == {"LD_LIBRARY_PATH": "/var/lib/tcpx/lib64"}
    assert [mount.source for mount in tcpx.mounts] == ["/var/tmp", "/var/lib/tcpx/lib64", f"/run/tcpx-{JOB_ID}"]


def test_tcpx_is_switched_off_on_one_node():
    tcpx = job(nodes=1, fabric="tcpx", image="/x.sqsh")

    assert (tcpx.environment["USE_TCPX"], tcpx.environment["NCCL_NET"]) == ("no", None)
    assert not any("TCPX_" in name for name in tcpx.environment)
    assert (tcpx.prepend, tcpx.mounts) == ({}, (Mount("/var/tmp", "/var/tmp"),))


def test_tcpx_names_only_gpus_that_the_job_has():
    assert job(fabric="tcpx").environment["CUDA_VISIBLE_DEVICES"] == "0,1,2,3,4,5,6,7"
    assert "CUDA_VISIBLE_DEVICES" not in job(gpus=4, fabric="tcpx").environment


def test_the_users_variables_win_over_a_fabrics():
    assert job(fabric="roce").environment["NCCL_NET"] == "IB"
    assert job(fabric="roce", env={"NCCL_NET": "IBext"}).environment["NCCL_NET"] == "IBext"


@pytest.mark.parametrize(
    ("asked", "sizes"),
    [
        ({"max_bytes": "64k"}, (65536, 65536)),
        ({"min_bytes": "16 GiB"}, (16 << 30, 16 << 30)),
        ({"min_bytes": "8", "max_bytes": "1.5M"}, (8, 3 << 19)),
    ],
)
def test_a_default_size_makes_way_for_a_given_one(asked, sizes):
    assert Request(**asked).sizes(on_gpus=True) == sizes


@given(st.text(max_size=12) | st.from_regex(r"[0-9.]{1,25} ?[kKMGT]?i?B?", fullmatch=True))
def test_any_size_is_refused_or_reaches_the_program(text):
    try:
        Request(max_bytes=text).validate()
    except GpuyardError as error:
        assert str(error).startswith("--max-bytes: ")
    else:
        command = job(max_bytes=text).command
        assert (
            Request(max_bytes=command[command.index("-e") + 1]).sizes(True)[1] == Request(max_bytes=text).sizes(True)[1]
        )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run -b 8G -e 1G", "--min-bytes (8G) is above --max-bytes (1G)"),
        ("run -f 1", "--factor: found 1"),
        ("run --drain", "Give both"),
        ("run --find-bad-node -N 4", "tests pairs"),
        ("run --find-bad-node --nodelist a1", "takes two nodes"),
        ("run --find-bad-node --tolerance 100", "between 0 and 100"),
        ("run --tolerance 5", "without --compare"),
        ("run -N 2 --nodelist a[1-3]", "has 3 nodes"),
        ("run -g 3 --binary x", "cannot be shared out"),
        ("run -g 2", "one GPU for each task"),
        ("run hypercube", "has no hypercube"),
        ("run -o avg", "has no avg"),
        ("run broadcast -r 16", "0 to 15"),
        ("run all_gather --binary /b/all_reduce_perf", "is the test of all_reduce"),
        ("run --gpus-per-node 0 --binary x", "needs GPUs"),
        ("run --mount /data", "about a container"),
        ("run --export NONE", "start with ALL"),
        ("run --test-option '", "no closing quotation"),
        ("run --env 1X=2", "cannot name a variable"),
        ("build https://example.invalid/nccl-tests.git", "--tag"),
        ("build https://example.invalid/x --tag=--upload-pack=x", "is no tag"),
        ("build https://me:planted@example.invalid/x --tag v1", "holds a credential"),
    ],
)
def test_bad_options_are_refused_in_words(words, said):
    result = gpuyard(*words.split(), "--dry-run")

    assert result.exit_code in (1, 2) and said in result.stderr
    assert "planted" not in result.output


@pytest.mark.parametrize("words", ["run --find-bad-node", "run --program nccl-tests", "build /src"])
def test_a_dry_run_needs_no_cluster_and_writes_nothing(words, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))

    result = gpuyard(*words.split(), "--image", "docker://x", "--dry-run", "--format", "json")

    assert "_submit " in json.loads(result.stdout)["dry_run"]
    assert not list(tmp_path.iterdir())


def test_every_option_of_the_command_is_a_variable_of_the_playbook():
    options = {param.opts[0].lstrip("-").replace("-", "_") for param in run_command.params} - {"debug", "help_all"}

    missing = {name for name in options if f"gpuyard_nccl_{name}" not in site.specification("nccl")}

    assert missing == {"backend", "host", "jump_host", "ssh_port", "ssh_key", "purpose", "dry_run", "format"}


def test_variables_give_the_same_request_as_options():
    request = from_variables(
        collective="All_Gather",
        image="/x.sqsh",
        iters="40",
        max_bytes=1024,
        time="1h",
        nodelist="a[1-2]",
        constraint="ib",
        env={"A": 1},
        mount=[{"source": "/data", "read_only": True}],
        test_option=["-T 60"],
    )

    assert request == Request(
        collective="all_gather",
        image="/x.sqsh",
        iters=40,
        max_bytes="1024",
        time_limit_s=3600,
        placement=Placement(features=("ib",), nodes=("a1", "a2")),
        env={"A": "1"},
        mount=(Mount("/data", "/data", True),),
        test_option=("-T", "60"),
        spell=request.spell,
    )


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"time": 43200}, "gpuyard_nccl_time: YAML read this as 43200"),
        ({"source": "/s", "tag": 2.1}, "gpuyard_nccl_tag: YAML read this as 2.1"),
        ({"env": {"USE": False}}, "gpuyard_nccl_env.USE: YAML read this as False"),
        ({"fabric": "ethernet"}, 'gpuyard_nccl_fabric: found "ethernet"'),
        ({"memory": "much"}, "gpuyard_nccl_memory: "),
        ({"tag": "v1"}, "no effect without gpuyard_nccl_source"),
        ({"source": "/s", "program": "torch"}, "built and not used"),
    ],
)
def test_a_bad_variable_is_named(given, said):
    with pytest.raises(GpuyardError) as caught:
        from_variables(**given)

    assert said in str(caught.value)


def test_site_yml_knows_the_variables_and_refuses_a_misspelt_one():
    assert site.misspelt({"gpuyard_nccl_image": "x"}) == []
    with pytest.raises(GpuyardError, match="is close to gpuyard_nccl_image"):
        site.misspelt({"gpuyard_nccl_imgae": "x"})


def watched(script, shown="few", shell="sh", **env):
    """Run `script` under watch.sh. It finds NCCL's debug file as the library does."""
    environment = os.environ | {"NCCL_DEBUG_FILE": job().environment["NCCL_DEBUG_FILE"], **env}
    command = [*shell.split(), WATCH, shown, "sh", "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("shell", ["sh", "bash", "busybox sh"])
def test_debug_lines_stay_out_of_the_table_and_still_show_the_network(shell):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"{shell} is not installed")
    head, tail = log().split(row()[:50])
    debug = "a1:1:1 [0] NCCL INFO Using network Socket\na1:1:1 [0] NCCL INFO Channel 00/02\na1:1:1 [0] NCCL WARN hm\n"

    done = watched(
        'printf %s "$HEAD"; printf %s "$DEBUG" > "$NCCL_DEBUG_FILE"; printf %s "$TAIL"',
        shell=shell,
        HEAD=head + row()[:50],
        DEBUG=debug,
        TAIL=tail,
    )

    assert (done.returncode, done.stdout) == (0, log())
    assert done.stderr == debug.replace("a1:1:1 [0] NCCL INFO Channel 00/02\n", "")
    assert verdict(done.stderr + done.stdout).runs[0].fell_back_to_sockets


def test_all_debug_lines_are_kept_for_a_user_who_asks_for_them():
    assert job(env={"NCCL_DEBUG": "INFO"}).command[2] == "all"
    assert watched("echo 'a NCCL INFO Channel' >&2", "all").stderr == "a NCCL INFO Channel\n"


@pytest.mark.parametrize(("script", "code"), [("printf oops >&2; exit 3", 3), ("kill -9 $$", 137)])
def test_the_programs_failure_is_the_tasks(script, code):
    assert watched(script).returncode == code


@pytest.mark.parametrize("number", [8, 9])
def test_mpi_keeps_its_line_to_the_scheduler(number, tmp_path):
    script = f'sh "$0" few sh -c "echo hello >&{number}" {number}> pmi'

    subprocess.run(["sh", "-c", script, WATCH], cwd=tmp_path, env=os.environ | {"PMI_FD": str(number)}, check=True)

    assert (tmp_path / "pmi").read_text() == "hello\n"
