"""A job's JOB_OUTPUT, as hand_out.sh prints it into a container's log."""

import base64
import contextlib
import hashlib
import io
import re
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuyard.backends.kubernetes import render
from gpuyard.target.extract import extract

REMEDY = "Without --output-in-log (a model's k8s.output_in_log), a claim would keep all of it"

_ARCHIVE = re.compile(rb"^@begin (\d+) (\S+)\n([^@]*)^@end$", re.MULTILINE)


@dataclass(frozen=True)
class Printed:
    # None unless it has arrived whole.
    content: bytes | None
    # What is missing of the folder.
    problem: str = ""


def parse(log: bytes) -> Printed:
    """Read the output that a pod has printed to its log. Pure."""
    found = list(_ARCHIVE.finditer(log))
    if not found:
        return Printed(None, "it arrived cut" if b"@begin" in log or b"@end" in log else "it did not come out")
    size, checksum, text = found[-1].groups()
    try:
        content = base64.b64decode(text.replace(b"\n", b""), validate=True)
    except ValueError:
        return Printed(None, "it arrived damaged")
    if len(content) != int(size) or checksum.decode() not in ("-", hashlib.sha256(content).hexdigest()):
        return Printed(None, "it arrived damaged")
    if (large := _tagged(log, "large")) is not None:
        came = f"only small files came out, and not {large or 'the rest'}" if content else "none of it came out"
        problems = (f"it is over {render.OUTPUT_LIMIT >> 20} MiB, so {came}", _tagged(log, "problem"))
        return Printed(content, "; ".join(filter(None, problems)))
    return Printed(content, _tagged(log, "problem") or "")


def endpoint(log: bytes) -> str:
    url = _tagged(log, "endpoint") or ""
    return url if url.isprintable() else ""


def size_kib(log: bytes) -> int | None:
    """How much the output on a claim held when the pod ended, if the pod could say."""
    size = _tagged(log, "size") or ""
    return int(size) if size.isdecimal() else None


def up_to_end(parts: Iterable[bytes]) -> bytes:
    """Read a followed log up to the output's end, since its container may stay a while after that."""
    log = bytearray()
    for part in parts:
        log += part
        if log.endswith(b"\n@end\n"):
            break
    return bytes(log)


def unpack(printed: Printed, destination: Path, node: int) -> str:
    """Put the files in place, those of a node other than the first in node-N. Return what is missing."""
    problems = [printed.problem] if printed.problem else []
    try:
        content = _below(printed.content, f"node-{node}") if printed.content and node else printed.content or b""
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") if content else contextlib.nullcontext(()) as tar:
            list(tar)
    except tarfile.TarError:
        return "; ".join([*problems, "it is no whole archive"])
    extract([content], destination, lambda text: problems.append(text.rstrip(".")))
    return "; ".join(problems[:5])


def _tagged(log: bytes, tag: str) -> str | None:
    found = re.search(rb"^@%s (.*)" % tag.encode(), log, re.MULTILINE)
    return found[1].decode(errors="replace").strip() if found else None


def _below(content: bytes, folder: str) -> bytes:
    """What a job has put in that folder itself stays where it is."""

    def moved(name: str) -> str:
        name = name.removeprefix("./")
        return name if f"{name}/".startswith(f"{folder}/") else f"{folder}/{name}"

    result = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(content), mode="r:") as source,
        tarfile.open(fileobj=result, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for member in source:
            if member.name != ".":
                member.name = moved(member.name)
                member.linkname = moved(member.linkname) if member.islnk() else member.linkname
                tar.addfile(member, source.extractfile(member) if member.isfile() else None)
    return result.getvalue()
