"""How an option is declared, and the options that say where a run goes, which every format takes.

An option is one key of a TypedDict: `name: Annotated[type, Option(...)]`. That gives the Python API its keyword, the
command its flag and help, and a role its variable's name after the prefix. It also says which field the value goes to.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.core.run import Placement, Target, Toleration

PathText = str | os.PathLike[str]

COUNT, PORT = (1, 100_000), (1, 65535)


class Option(NamedTuple):
    # Such as "target.host", or a field of Job such as "resources.nodes". Backends declare what they take by these.
    field: str
    metavar: str
    help: str
    # Turns the value, or each item of a sequence, into the field's. For a mapping, it reads one pair from a flag.
    parse: Callable[[Any], Any] | None = None
    # Where they are not just the name with hyphens.
    flags: str = ""
    # For a whole number: the lowest and the highest that the command takes.
    limits: tuple[int, int | None] | None = None
    choices: Iterable[str] = ()
    # The environment variable that counts where the option is not given.
    variable: str | None = None


def declared(options: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in options.__annotations__.items()}


def first_type(options: type, name: str) -> Any:
    """The first of the types that an option takes, which decides the form of its flag: bool, Sequence or Mapping."""
    first = options.__annotations__[name].__origin__.__args__[0]
    return getattr(first, "__origin__", first)


def fields_from(options: type, given: Mapping[str, Any], part: str) -> dict[str, Any]:
    """Return the fields of `part`, such as "resources", that the given options set. None is the same as not given."""
    found: dict[str, Any] = {}
    for name, option in declared(options).items():
        owner, _, field = option.field.rpartition(".")
        if owner != part or (value := given.get(name)) is None:
            continue
        parse, kind = option.parse or _plain, first_type(options, name)
        if kind is Sequence:
            found[field] = tuple(map(parse, value))
        else:
            found[field] = dict(value) if kind is Mapping else parse(value)
    return found


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def absolute(path: PathText) -> str:
    try:
        return os.path.abspath(os.path.expanduser(path))
    except FileNotFoundError:
        raise GpuyardError("The current folder has been deleted. Change to one that exists.") from None


def _hosts(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(hostlist.expand(given) if isinstance(given, str) else given))


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.strip().partition("=")
    if not key or not equals:
        raise GpuyardError(f'"{text}" is not a label. Write KEY=VALUE.')
    return key, value


def _toleration(text: str) -> Toleration:
    """Read a taint as kubectl writes it. Without a value, any is tolerated."""
    effects = {each.lower(): each for each in ("", "NoSchedule", "PreferNoSchedule", "NoExecute")}
    taint, _, effect = text.strip().partition(":")
    key, equals, value = taint.partition("=")
    if not key or effect.lower() not in effects:
        raise GpuyardError(
            f'"{text}" is not a taint. Write KEY[=VALUE][:EFFECT], with NoSchedule, PreferNoSchedule or NoExecute.'
        )
    return Toleration(key, "Equal" if equals else "Exists", value, effects[effect.lower()])


class TargetOptions(TypedDict, total=False):
    backend: Annotated[str | None, Option("target.backend", "NAME", "What runs the jobs.", str.lower)]
    host: Annotated[
        str | None, Option("target.host", "[USER@]NAME", "Go to this login node, over SSH.", variable="GPUYARD_HOST")
    ]
    jump_host: Annotated[str | None, Option("target.jump_host", "[USER@]NAME[:PORT]", "Reach --host through this one.")]
    ssh_port: Annotated[int | None, Option("target.ssh_port", "PORT", "Of --host.", limits=PORT)]
    ssh_key: Annotated[PathText | None, Option("target.ssh_key", "FILE", "For both hosts.", absolute)]
    clusters: Annotated[str | None, Option("target.cluster", "NAME", "One of several clusters behind the login node.")]
    folder: Annotated[
        PathText | None,
        Option(
            "target.folder",
            "DIR",
            "For logs and images. Every node must see it.  [default: ~/.local/share/gpuyard]",
            variable="GPUYARD_FOLDER",
        ),
    ]
    kubeconfig: Annotated[PathText | None, Option("target.kubeconfig", "FILE", "[default: kubectl's]")]
    kube_context: Annotated[str | None, Option("target.kube_context", "NAME", "[default: the current context]")]
    namespace: Annotated[str | None, Option("target.namespace", "NAME", "[default: the context's]")]
    project: Annotated[str | None, Option("target.project", "NAME", "For the VMs.  [default: the config's]")]
    zone: Annotated[str | None, Option("target.zone", "NAME", "For the VMs.  [default: the config's]")]
    bucket: Annotated[str | None, Option("target.bucket", "NAME", "For code and results.  [default: the config's]")]
    max_vms: Annotated[int | None, Option("target.max_vms", "N", "How many VMs may run at once.", limits=(1, None))]


class PlacementOptions(TypedDict, total=False):
    partition: Annotated[str | None, Option("placement.partition", "NAME", "Or queue.", flags="--partition -p")]
    account: Annotated[str | None, Option("placement.account", "NAME", "Who is charged.")]
    qos: Annotated[str | None, Option("placement.qos", "NAME", "The quality of service.")]
    constraints: Annotated[
        Sequence[str] | None,
        Option("placement.features", "FEATURE", "A feature that the nodes need.", flags="--constraint"),
    ]
    nodelist: Annotated[str | Sequence[str] | None, Option("placement.nodes", "NODES", "Such as gpu[01-04].", _hosts)]
    exclude: Annotated[str | Sequence[str] | None, Option("placement.exclude", "NODES", "Not these.", _hosts)]
    selector: Annotated[
        Mapping[str, str] | None, Option("placement.selector", "KEY=VALUE", "A label that the nodes need.", _label)
    ]
    tolerations: Annotated[
        Sequence[str] | None,
        Option(
            "placement.tolerations", "KEY[=VALUE][:EFFECT]", "A taint that they may have.", _toleration, "--toleration"
        ),
    ]


def target_from(given: Mapping[str, Any]) -> Target:
    """Read the keys of TargetOptions, and pass over any others. An empty text is the same as none."""
    return Target(**fields_from(TargetOptions, {name: value for name, value in given.items() if value != ""}, "target"))


def placement_from(given: Mapping[str, Any]) -> Placement:
    """Read the keys of PlacementOptions, and pass over any others."""
    return Placement(**fields_from(PlacementOptions, given, "placement"))
