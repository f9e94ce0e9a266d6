"""A Run as the driver's plan, and a `docker run` for each job. Pure."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.local_scheduler.plan import JobPlan, task_name

from gpuyard.backends import one_machine
from gpuyard.backends.docker.options import last_values
from gpuyard.core import shell
from gpuyard.core.image_names import image_name
from gpuyard.core.records import Record
from gpuyard.core.request import Request
from gpuyard.core.run import JOB_ID, Job
from gpuyard.core.task_script import INSIDE, OUTPUT_INSIDE, task_script
from gpuyard.target import artifacts
from gpuyard.target.work_folder import code_folder, output_folder


def render(record: Record, finder: str) -> Request:
    run, interactive = record.run, record.run.is_interactive
    files = {"plan.json": one_machine.plan_text(record, [_plan(job) for job in run.jobs])}
    for job in run.jobs:
        folder, capture = f"jobs/{job.name}", artifacts.capture_lines(job, passes_signals_on=False)
        files[f"{folder}/docker.sh"] = _docker_script(record, job)
        files[f"{folder}/start.sh"] = _start_script(job, interactive)
        files[f"{folder}/task.sh"] = task_script(artifacts.for_command(job), capture, in_workdir=True)
        if _is_wrapped(job):
            files[f"{folder}/run.sh"] = _run_script(record, job)
        if artifacts.is_used(job):
            paths = shell.words(artifacts.written_to(job))
            files[f"{folder}/let-in.sh"] = f"#!/bin/sh\nset -- {paths}\n{_fragment('let-in.sh')}\n"
        files |= {f"{folder}/files/{name}": text for name, text in job.files.items()}
    files |= artifacts.files(run, finder)
    assumptions = [
        "the machine has Python 3.9 or newer for driver.pyz, which is not shown, and you may use its Docker engine"
    ]
    if any(job.resources.gpus_per_node for job in run.jobs):
        assumptions.append("it has the GPUs; the driver adds --gpus (NVIDIA) or --device (AMD) for the free ones")
    start = one_machine.start_line("interactive" if interactive else "start")
    return Request(files, preparation(record, finder) + start, assumptions, artifacts.secrets(run))


def memory_limit(job: Job) -> int | None:
    wanted = job.resources
    return wanted.memory_limit_mib or (None if wanted.memory_is_request else wanted.memory_mib)


def preparation(record: Record, finder: str) -> str:
    jobs = record.run.jobs
    lines = one_machine.preparation(record, finder)
    lines += artifacts.preparation(record.run)
    for job in jobs:
        lines += _mount_points(job)
        if job.as_image_user or _given(job).get("--user", "0").partition(":")[0] not in ("0", "root"):
            lines.append("# For the container's user. The work folder keeps everyone else out.")
            lines.append(f"chmod -R a+rX jobs/{job.name} || exit")
            lines.append(f"chmod a+rwx {' '.join(_shared_folders(job))} || exit")
            if job.code:
                lines.append(f"chmod -R a+rwX code/{job.owner} || exit")
            if artifacts.for_command(job).secrets and not job.as_image_user:
                lines.append(f"chmod -f 600 jobs/{job.name}/secrets.sh")
    return "\n".join([*lines, ""])


def _shared_folders(job: Job) -> list[str]:
    outputs = () if artifacts.captured(job) else job.outputs
    return [f"results/{job.owner}", *(f"artifacts/{each.name}/{each.name}" for each in outputs)]


def _is_wrapped(job: Job) -> bool:
    return job.as_image_user or artifacts.is_used(job)


def _run_script(record: Record, job: Job) -> str:
    written = [*_shared_folders(job), *([f"code/{job.owner}"] if job.code else [])]
    # Those that are still to work in the same folders need their files.
    written = [] if job.array or job.owner in record.run.shared else written
    # What an earlier attempt wrote has been taken back.
    again = [f'[ "${{GPUYARD_ATTEMPT:-1}}" = 1 ] || chmod -R a+rwX {" ".join(written)}'] if written else []
    written += ['"${_box#"$PWD"/}"'] if artifacts.is_used(job) else []
    return "\n".join(
        [
            "#!/bin/sh",
            "# What the driver runs: docker.sh, and the work outside the container. `after CODE` does only the rest.",
            f"cd {shell.word(record.work)} || exit",
            f"_job={job.name} _image={shell.word(image_name(job.image or ''))}",
            f"_box={artifacts.box(record, job) if artifacts.is_used(job) else ''}",
            f"_written() {{ {'_take_back ' + ' '.join(written) if written else ':'}; }}",
            *(again if job.as_image_user and job.checkpoint else []),
            _fragment("run.sh"),
            "",
        ]
    )


def _mount_points(job: Job) -> Iterator[str]:
    """Docker would make those inside the job's code as root, and the user could not remove the work folder."""
    for mount in job.mounts:
        target = PurePosixPath(mount.target)
        plain = ".." not in target.parts and JOB_ID not in mount.source + mount.target
        if job.code and plain and target.is_relative_to(job.code.path):
            inside = shell.word(f"code/{job.owner}/{target.relative_to(job.code.path)}")
            yield f"[ ! -d {shell.path(mount.source)} ] || mkdir -p {inside} || exit"


def _fragment(name: str) -> str:
    return shell.fragments_beside(__file__)(name).rstrip("\n")


def _given(job: Job) -> dict[str, str]:
    return last_values(job.options.get("docker", ()))


def _cpus(job: Job) -> int | None:
    wanted = job.resources
    return None if wanted.millicpus else wanted.cpus_per_task and wanted.cpus_per_task * wanted.tasks_per_node


def _plan(job: Job) -> dict[str, object]:
    return one_machine.job_plan(
        job,
        cpus=_cpus(job),
        cpu_choice=list(job.placement.cpus),
        memory_mib=memory_limit(job),
        grace_s=int(_given(job).get("--stop-timeout", JobPlan.grace_s)),
        image=image_name(job.image or ""),
        # An earlier job may make a source. Docker refuses one that is still missing then.
        sources=[
            mount.source for mount in job.mounts if not (job.after or job.after_any) and JOB_ID not in mount.source
        ],
        wrapped=_is_wrapped(job),
        storage=artifacts.is_used(job),
    )


def _start_script(job: Job, interactive: bool) -> str:
    lines = [
        "#!/bin/sh",
        f"export GPUYARD_TASKS={(tasks := job.resources.tasks_per_node)} GPUYARD_TASKS_PER_NODE={tasks}",
        _fragment("inside.sh"),
        *([_fragment("ask.sh")] if artifacts.is_used(job) else []),
    ]
    if interactive:
        return "\n".join([*lines, f"exec /bin/sh {INSIDE}/task.sh", ""])
    return "\n".join(
        [*lines, f"_checkpoint={job.checkpoint.signal if job.checkpoint else ''}", _fragment("tasks.sh"), ""]
    )


def _docker_script(record: Record, job: Job) -> str:
    given, folder = _given(job), f"{record.work}/jobs/{job.name}"
    lines = [
        "#!/bin/sh",
        "# The driver gives each task its name, port and GPUs. Run by hand, this starts one outside the run.",
        '[ "$#" -gt 0 ] || set -- --rm',
        f'export GPUYARD_JOB_ID="${{GPUYARD_JOB_ID:-{task_name(record.id, job.name, None)}}}"',
    ]
    if "--user" not in given and not job.as_image_user:
        lines += [f"_folder={shell.word(folder)}", _fragment("user.sh")]
    groups = [
        ['--name="$GPUYARD_JOB_ID"', f"--label=gpuyard.run={record.id}", f"--label=gpuyard.job={job.name}"],
        ["--init", "--entrypoint=/bin/sh", "--no-healthcheck", f"--stop-timeout={JobPlan.grace_s}"],
        _limits(job),
        [f"--env=GPUYARD_RUN_ID={record.id}", *(f"--env=GPUYARD_{name}" for name in ("JOB_ID", "ATTEMPT", "PORT"))],
        ["--env=GPUYARD_ARRAY_INDEX"] if job.array else [],
        _gpu_variables(job),
        _published(job),
        *([mount] for mount in _mounts(record, job)),
        ['"$@"', *map(shell.word, job.options.get("docker", ()))],
        [shell.word(image_name(job.image or "")), f"{INSIDE}/start.sh"],
    ]
    command = " \\\n    ".join(["exec docker run", *(" ".join(group) for group in groups if group)])
    return "\n".join([*lines, command, ""])


def _limits(job: Job) -> list[str]:
    wanted, memory = job.resources, memory_limit(job)
    # Docker's own 64 MB are too few for PyTorch's data loaders and NCCL. Only what is used takes memory.
    shared = f"{memory}m" if memory else "\"$(docker info --format '{{.MemTotal}}')\""
    flags = [f"--shm-size={shared}"]
    if memory and "--memory" not in _given(job):
        flags += [f"--memory={memory}m", f"--memory-swap={memory}m"]
    if wanted.millicpus:
        # A request is a weight, as on Kubernetes.
        flags.append(f"--cpu-shares={min(max(wanted.millicpus * wanted.tasks_per_node * 1024 // 1000, 2), 262144)}")
    if wanted.millicpus_limit and "--cpus" not in _given(job):
        # Unlike --cpus, this may be more than the machine has.
        flags += ["--cpu-period=100000", f"--cpu-quota={max(wanted.millicpus_limit * wanted.tasks_per_node, 10) * 100}"]
    elif cpus := _cpus(job):
        flags.append(f"--cpus={cpus}")
    if job.placement.cpus:
        flags.append(f"--cpuset-cpus={','.join(map(str, job.placement.cpus))}")
    return flags


def _gpu_variables(job: Job) -> list[str]:
    """NVIDIA's runtime reads these before the container starts, and its images ask for all GPUs."""
    if not job.resources.gpus_per_node and "--gpus" not in _given(job):
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    return [
        shell.word(f"--env={name}={value}")
        for name, value in job.environment.items()
        if value and name.startswith("NVIDIA_") and name != "NVIDIA_VISIBLE_DEVICES" and "\0" not in value
    ]


def _published(job: Job) -> list[str]:
    """Publish a server's port to this machine alone. Docker picks the outer port, so that two do not collide."""
    port = job.parallel.serve_port
    return [f"--publish=127.0.0.1::{port}"] if port and not _given(job).keys() & {"--network", "--publish"} else []


def _mounts(record: Record, job: Job) -> list[str]:
    mounts = {
        INSIDE: (f"{record.work}/jobs/{job.name}", True),
        OUTPUT_INSIDE: (output_folder(record, job.name), False),
    }
    if job.code:
        mounts[job.code.path] = (code_folder(record, job.name), False)
    mounts |= {mount.target: (mount.source, mount.read_only) for mount in job.mounts}
    mounts = {target: (shell.path(source), read_only) for target, (source, read_only) in mounts.items()}
    mounts |= {target: (source, False) for target, source in artifacts.mounts(record, job).items()}
    # Not --volume, which makes a missing source as a folder of root's.
    return [
        f"--mount=type=bind,source={source},target={shell.word(target)}{',readonly' * read_only}"
        for target, (source, read_only) in sorted(mounts.items())
    ]
