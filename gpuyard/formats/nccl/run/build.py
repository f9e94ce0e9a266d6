"""Build nccl-tests as a job, and find the build again.

    FOLDER/nccl-tests/IMAGE/BUILD/     the source, and build/ with the programs
    FOLDER/nccl-tests/IMAGE/current    a link to the build that was asked for last

A build gets its name only once it is whole, so one that fails or is interrupted is never found.
"""

import contextlib
import hashlib
import os
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Images
from gpuyard.client.images import engine, importing
from gpuyard.core import shell
from gpuyard.core.image_names import image_name
from gpuyard.core.run import Run
from gpuyard.core.status import State
from gpuyard.formats.nccl.request import BuildRequest
from gpuyard.formats.nccl.run.runs import build_run
from gpuyard.formats.nccl.run.waiting import Cluster, Tail
from gpuyard.target.runtimes import is_image_file

_PROGRAM = "build/all_reduce_perf"


@dataclass(frozen=True)
class Build:
    folder: str
    # False where it was there already.
    built: bool


def find_build(cluster: Cluster, image: str | None) -> str | None:
    home = _home(cluster.client.folder(cluster.target), image)
    script = f"cd {shell.word(home)} 2> /dev/null && [ -x current/{_PROGRAM} ] || exit 0; readlink current"
    name = cluster.shell(script, "look for a build of nccl-tests")
    return f"{home}/{name}" if name else None


def assumed_build(cluster: Cluster, image: str | None) -> str:
    return f"{_home(cluster.client.folder(cluster.target, ask=False), image)}/current"


def describe_build(cluster: Cluster, request: BuildRequest) -> str:
    request.validate()
    draft = _draft(_home(cluster.client.folder(cluster.target, ask=False), request.image))
    fetching = "".join(f"#   {line}\n" for line in _fetching(request, draft).splitlines())
    return (
        "# Assumed: this source has not been built for this image yet.\n"
        f"# First, the source is fetched on the target:\n{fetching}"
        + cluster.client.dry_run(_run(cluster, request, draft), cluster.target)
    )


def build(cluster: Cluster, request: BuildRequest) -> Build:
    request.validate()
    home = _home(cluster.client.folder(cluster.target), request.image)
    draft = _draft(home)
    run = _run(cluster, request, draft)
    # Bad options are refused before anything is fetched.
    cluster.client.prepare(run, cluster.target, ask=True)
    try:
        source = cluster.shell(_fetching(request, draft), "get the source of nccl-tests", timeout=1800)
        name = _digest(repr((source, _image_stamp(cluster, request), request.make_option, sorted(request.env.items()))))
        whole = shell.word(f"{home}/{name}/{_PROGRAM}")
        needed = not cluster.shell(f"[ ! -x {whole} ] || echo there", "look for a build of nccl-tests")
        if needed:
            record, status = cluster.complete(run, request.queue_time_s)
            if status.state != State.SUCCEEDED:
                tail = Tail()
                for _ in tail.of(cluster.client.log(record, run.jobs[0].name)):
                    pass
                advice = f"The whole log: gpuyard logs {record.id}"
                raise GpuyardError("\n".join([f"The build did not succeed: {status}.", *tail.lines(15), advice]))
        cluster.shell(_publishing(home, draft, name), "keep the build")
    finally:
        with contextlib.suppress(GpuyardError):
            cluster.shell(f"rm -rf {shell.word(draft)}", "tidy up")
    return Build(f"{home}/{name}", needed)


def _run(cluster: Cluster, request: BuildRequest, draft: str) -> Run:
    return build_run(request, draft, cluster.capabilities.has("resources.exclusive"))


def _home(folder: str, image: str | None) -> str:
    return f"{folder}/nccl-tests/{_digest(image) if image else 'no-image'}"


def _draft(home: str) -> str:
    return f"{home}/unfinished-{os.urandom(4).hex()}"


def _digest(text: str) -> str:
    return hashlib.sha256(shell.encoded(text)).hexdigest()[:12]


def _fetching(request: BuildRequest, draft: str) -> str:
    """Shell text that puts the source in `draft` and prints what identifies it.

    It runs where jobs are submitted, since compute nodes often have no route out, and images no git.
    """
    is_url = ":" in request.source.partition("/")[0]
    lines = [
        "set -e",
        f"source={shell.word(request.source) if is_url else shell.path(request.source)} draft={shell.word(draft)}",
    ]
    no_makefile = '{ echo "$source has no Makefile. Name the top folder of nccl-tests." >&2; exit 1; }'
    if request.tag:
        lines += [
            "command -v git > /dev/null || { echo 'git is not installed. Install it, or give a folder.' >&2; exit 1; }",
            'mkdir -p "$draft"; cd "$draft"; git init --quiet',
            f'GIT_TERMINAL_PROMPT=0 git fetch --quiet --depth=1 -- "$source" {shell.word(request.tag)}',
            "git checkout --quiet --detach FETCH_HEAD",
            f"[ -f Makefile ] || {no_makefile}",
            "git rev-parse HEAD",
        ]
    else:
        lines += [
            f'[ -f "$source/Makefile" ] || {no_makefile}',
            'mkdir -p "$draft"; cd "$draft"; cp -RL "$source/." .; chmod -R u+w .; rm -rf build .git',
            "find . -type f -exec sha256sum {} + | LC_ALL=C sort | sha256sum",
        ]
    return "\n".join(lines)


def _image_stamp(cluster: Cluster, request: BuildRequest) -> str:
    """Return a text that changes when the image does. An import keeps a file whose digest is unchanged."""
    file, transport = request.image, cluster.client.transport(cluster.target)
    if not file:
        return ""
    if cluster.capabilities.images == Images.ENGINE:
        return engine.present(image_name(file), cluster.client.folder(cluster.target), transport)
    if not is_image_file(file):
        uri, file = file, importing.image_file(file, cluster.client.folder(cluster.target))
        importing.fetch(uri, file, transport)
    return cluster.shell(f"stat -L -c '%s %Y' {shell.path(file)}", "read the image")


def _publishing(home: str, draft: str, name: str) -> str:
    # Of two builds of the same source at once, the second mv fails and the first build serves both.
    return f"""
        set -e; cd {shell.word(home)}; draft={shell.word(draft)}
        if [ ! -x {name}/{_PROGRAM} ]; then
            [ -x "$draft/{_PROGRAM}" ] || {{ echo "make left no {_PROGRAM}. Is the source nccl-tests?" >&2; exit 1; }}
            [ ! -e {name} ] || [ -x {name}/{_PROGRAM} ] || rm -rf {name}
            mv -T "$draft" {name} || [ -x {name}/{_PROGRAM} ]
        fi
        ln -s {name} "$draft.link"; mv -T "$draft.link" current"""
