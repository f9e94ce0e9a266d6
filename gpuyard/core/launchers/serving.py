"""vLLM and SGLang: one server across the nodes, or a replica on each. Pure."""

from collections.abc import Iterator
from posixpath import basename

from gpuyard.core import shell
from gpuyard.core.launchers.parallelism import Layout, flag_value, lay_out
from gpuyard.core.launchers.training import PYTHON, ignore_checkpoint_signal, meeting_place, size_flags, source
from gpuyard.core.run import Job
from gpuyard.core.secrets.serving_key import SECRETS

# In JOB_OUTPUT. task_script has it too, and imports this module.
_ENDPOINT_FILE = ".endpoint"
# Differs between jobs as GPUYARD_PORT does, and lies below the ports that the kernel hands out.
_OWN_PORT = "$((20000 + GPUYARD_PORT % 10000))"
_OURS = ("--nnodes", "--node-rank", "--master-addr", "--master-port", "--headless", "--dist-init-addr", "-n", "-r")
_BACKEND = "--distributed-executor-backend"

_fragment = shell.fragments_beside(__file__)


def lines(job: Job) -> list[str]:
    layout = lay_out(job)
    port = str(layout.serve_port or _OWN_PORT)
    result = [*ignore_checkpoint_signal(job), *watcher(layout, port)]
    program, arguments = _split(job, layout.name)
    config = ""
    if layout.name == "sglang" and "--config" in arguments[:-1]:
        at = arguments.index("--config")
        config, arguments = arguments[at + 1], arguments[:at] + arguments[at + 2 :]
    flags = [shell.words([*arguments, *size_flags(job, layout)])]
    if layout.name == "sglang" and SECRETS["sglang"]["--api-key"] in job.secrets:
        result += [f"_config={shell.word(config)}", _fragment("sglang_key.sh")]
        flags.append('--config "$_private/config.yaml"')
    elif config:
        flags.append(shell.words(["--config", config]))
    for flag, value in (("--host", "0.0.0.0"), ("--port", f'"{port}"')):
        if flag_value(arguments, flag, abbreviated=True) is None:
            flags.append(f"{flag} {value}")
    if layout.nodes > 1 and not layout.replicas:
        address, meeting_port = meeting_place(job, layout)
        flags.append(f'--nnodes {layout.nodes} --node-rank "$GPUYARD_NODE_RANK"')
        if layout.name == "sglang":
            result += [f"_head={address}", 'case $_head in *:*) _head="[$_head]" ;; esac']
            flags.append(f'--dist-init-addr "$_head:{meeting_port}"')
        else:
            result.append('if [ "$GPUYARD_NODE_RANK" = 0 ]; then _headless=; else _headless=1; fi')
            # vLLM chooses it unasked only on CUDA.
            backend = f"{_BACKEND} mp " if flag_value(arguments, _BACKEND) is None else ""
            flags.append(
                f'{backend}--master-addr "{address}" --master-port "{meeting_port}" ${{_headless:+--headless}}'
            )
    if program:
        result.append(f"set -- {shell.words(program)}")
    elif layout.name == "vllm":
        result.append("set -- vllm serve")
    else:
        result.append(
            "if command -v sglang > /dev/null; then set -- sglang serve; "
            "else set -- python3 -m sglang.launch_server; fi"
        )
    return [*result, f'exec "$@" {" ".join(flags)}']


def faults(job: Job) -> Iterator[str]:
    layout = lay_out(job)
    yield from layout.faults
    if not job.command:
        return
    program, arguments = _split(job, layout.name)
    first = basename(job.command[0])
    other_program = (
        first in ("sh", "bash", "vllm", "sglang") or PYTHON.fullmatch(first) or first.endswith((".py", ".sh"))
    )
    if not arguments or (other_program and not program):
        yield (
            f"The launcher {layout.name} starts the server itself, but the command is {' '.join(job.command[:3])!r}. "
            "Give the model and the server's flags, or choose the launcher direct for a program of your own."
        )
    for flag in _OURS:
        if flag_value(arguments, flag) is not None:
            yield f"The command has {flag}, which the launcher {layout.name} sets for each node. Leave it out."
    backend = flag_value(arguments, _BACKEND)
    if layout.nodes > 1 and not layout.replicas and backend not in (None, "mp"):
        yield f"vLLM spans nodes here with {_BACKEND} mp, but the command says {backend!r}. Leave the flag out."


def watcher(layout: Layout, port: str) -> list[str]:
    """Lines that report the server of this shell or its descendants, once it answers. `port` is shell text."""
    start = [
        # Not $$, which in a subshell names the outer shell.
        "_task=$(exec sh -c 'echo $PPID')",
        'export GPUYARD_SERVER="$GPUYARD_JOB_ID-${GPUYARD_ARRAY_INDEX:-}-$_task"',
        "if _python=$(command -v python3 || command -v python); then",
        # From a subshell, so that no `wait` of the task waits for it.
        f'("$_python" -I -c {source("server_watcher.py")} "$_task" "{port}" "$GPUYARD_OUTPUT/{_ENDPOINT_FILE}" &)',
        "else echo 'gpuyard: python3 is not on PATH, so the endpoint will not be reported' >&2; fi",
    ]
    return start if layout.replicas else ['if [ "$GPUYARD_NODE_RANK" = 0 ]; then', *start, "fi"]


def _split(job: Job, name: str) -> tuple[list[str], list[str]]:
    """Return the server's program, if the command names it, and its arguments."""
    command = list(job.command)
    length = 0
    if basename(command[0]) == name and command[1:2] == ["serve"]:
        length = 2
    elif PYTHON.fullmatch(basename(command[0])) and command[1:3] == ["-m", f"{name}.launch_server"]:
        length = 3
    program, arguments = command[:length], command[length:]
    if command[0] == "serve":
        arguments = command[1:]
    if name == "sglang" and arguments and not arguments[0].startswith("-"):
        arguments.insert(0, "--model-path")
    return program, arguments
