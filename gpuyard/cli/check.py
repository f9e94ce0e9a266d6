"""`gpuyard check`: lint a folder of Slurm configuration files."""

import codecs
import json
from dataclasses import asdict
from pathlib import Path

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import MAIN_FILES, TOPOLOGY_YAML
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.folder import read_folder_bytes
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import (
    NEWEST,
    OLDEST,
    RELEASES,
    Release,
    parse_release,
)
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import check as checker
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import encoding_of, text_of

from gpuyard.cli.common.commands import command
from gpuyard.cli.common.flags import format_option, read_with


def _given_release(text: str) -> Release:
    if (release := parse_release(text)) not in RELEASES:
        raise GpuyardError(f"{release} is not a release that can be checked: {', '.join(map(str, RELEASES))}.")
    return release


@command(example="gpuyard check /etc/slurm")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--slurm-version",
    "release",
    metavar="V",
    callback=read_with(_given_release),
    help=f"The release to check for, {OLDEST} to {NEWEST}.  [default: the installed one, else {NEWEST}]",
)
@format_option()
def check(folder: Path, release: Release | None, style: str) -> None:
    """Find faults in DIR's slurm.conf, gres.conf, cgroup.conf and topology.conf.

    Each finding gives the file and line, what Slurm would do, and the fix. The exit status is 1 if there is an error.
    """
    stored = _read(folder)
    release = release or _default_release()
    findings = checker.check({name: text_of(data, name) for name, data in stored.items()}, release)
    for name, data in stored.items():
        if name != TOPOLOGY_YAML and (encoding := _unreadable_form(data)):
            message = f"This copy is saved as {encoding}. Its text was checked, but Slurm cannot read it as it is."
            findings.append(checker.Finding(name, 1, "warning", message, "Save it as UTF-8 with no byte-order mark."))
    errors = sum(finding.severity == "error" for finding in findings)
    if style == "json":
        result = {"passed": not errors, "slurm_version": str(release), "findings": list(map(asdict, findings))}
        click.echo(json.dumps(result, indent=2))
    else:
        for finding in findings:
            click.echo(str(finding), err=finding.severity == "warning")
        click.echo(f"{_count(errors, 'error')} and {_count(len(findings) - errors, 'warning')} for Slurm {release}.")
    if errors:
        raise SystemExit(1)


def _unreadable_form(data: bytes) -> str | None:
    """Name the way that a file is saved if Slurm, which reads plain lines of bytes, would trip over it."""
    if (encoding := encoding_of(data)).startswith(("utf_16", "utf_32")):
        return f"UTF-{encoding[4:6]}"
    if data.startswith(codecs.BOM_UTF8):
        return "UTF-8 with a byte-order mark"
    return "text with bare CR line ends" if b"\r" in data and b"\n" not in data else None


def _read(folder: Path) -> dict[str, bytes]:
    stored = read_folder_bytes(folder, text_of)
    if stored:
        return stored
    if folder.is_file():
        raise GpuyardError(f"{folder} is a file. Name the folder that holds it: gpuyard check {folder.parent}")
    problem = f"holds none of {', '.join(MAIN_FILES)}" if folder.is_dir() else "does not exist"
    raise GpuyardError(f"{folder} {problem}. Name Slurm's configuration folder, usually /etc/slurm.")


def _default_release() -> Release:
    # The daemons come first: the client commands read slurm.conf before they print their version.
    for program in ("slurmctld", "/usr/sbin/slurmctld", "slurmd", "/usr/sbin/slurmd", "sinfo"):
        outcome = run([program, "-V"], timeout=5)
        if outcome.ok and outcome.stdout.startswith("slurm"):
            release = parse_release(outcome.stdout)
            if not OLDEST <= release <= NEWEST:
                raise GpuyardError(
                    f"The installed Slurm is {release}, but only {OLDEST} to {NEWEST} can be checked. "
                    "Choose one of those with --slurm-version."
                )
            click.echo(f"Checking for the installed Slurm, {release}. --slurm-version chooses another.", err=True)
            return release
    click.echo(f"Found no Slurm here, so checking for the newest, {NEWEST}. --slurm-version chooses another.", err=True)
    return NEWEST


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
