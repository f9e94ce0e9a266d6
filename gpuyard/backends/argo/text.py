"""Names that Argo takes, and text that it leaves alone. Pure."""

import re

import yaml

from gpuyard.backends.kubernetes import objects
from gpuyard.core.run import Run

# Argo substitutes {{...}} several times over and has no escape. The kubelet puts this variable in afterwards.
BRACE = "GPUYARD_BRACE"

# Argo's parser takes more words for numbers and truth values than PyYAML does, so most strings are quoted.
_PLAIN = re.compile(r"(?!(?i:[yn]|yes|no|on|off|true|false|null)\Z)[A-Za-z/][A-Za-z0-9_./-]*")


def workflow_name(run_id: str) -> str:
    return f"gpuyard-{run_id}"


def task_names(run: Run) -> dict[str, str]:
    """Name each job's task and template. A name that had to change has the job's number, so no two are alike.

    The name becomes part of a pod's. It also becomes a variable in an expression, where "in" or "true" would not do.
    """
    names = {}
    for number, job in enumerate(run.jobs, 1):
        plain = re.sub(r"[^a-z0-9]+", "-", job.name.lower()).strip("-")
        names[job.name] = f"job-{plain}" if plain == job.name else f"job{number}-{plain}"
    return names


def artifact_name(name: str) -> str:
    """Argo takes no dot. No name of ours starts with an underscore, so no two come out alike."""
    return "_" + name.replace("_", "__").replace(".", "_-") if "." in name else name


def literal(text: str) -> str:
    """Return what to write in a container's command or variable, for the program to get `text`."""
    return re.sub(r"\{(?=\{)", f"$({BRACE})", objects.literal(text))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.text)


def as_yaml(document: object) -> str:
    # Each string stays on one line, since `argo` splits a file at any line that starts with three hyphens.
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=2**30)
