"""What a backend can do, and what a format needs of one. Plain data, so that reading it loads no backend."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, field, fields
from enum import Enum
from operator import attrgetter

from gpuyard.core.run import Job, Pod, Vm
from gpuyard.core.shell import STAND_IN
from gpuyard.frozen import frozen


class Images(Enum):
    """How a backend takes a job's image."""

    NONE = "none"
    # An image that is named by URI is imported to a file on the target first.
    FILE = "a file on the target"
    ENGINE = "Docker's engine"
    REGISTRY = "a registry"


@frozen
class Option:
    """Something that a job may ask for, and that not every backend has."""

    # For messages, with the flag of `submit` if there is one.
    what: str
    # Whether a job asks for it. None means that the field of Job which names the option is set.
    asked: Callable[[Job], object] | None = None


def _uses_stand_in(job: Job) -> bool:
    paths = [each.path for each in (*job.inputs, *job.outputs)]
    paths += [*(blob.path for blob in job.blobs), *(claim.path for claim in job.pod.claims)]
    paths += [path for mount in job.mounts for path in (mount.source, mount.target)]
    return any(STAND_IN.search(text or "") for text in (*job.command, *job.environment.values(), job.workdir, *paths))


def _gpu_resource(job: Job) -> str:
    """Kubernetes's names for GPUs have a slash, and Grid Engine's have none."""
    return (job.resources.gpu_resource or "") if job.resources.gpus_per_node else ""


def _options_for(program: str) -> Option:
    return Option(f"options for {program} (--{program})", lambda job: job.options.get(program))


def _fields_of(part: str, defaults: Pod | Vm, owner: str, **flags: str) -> dict[str, Option]:
    """One option for each field. `flags` has those of `submit` that differ from the field's name, or "" for none."""

    def option(name: str) -> Option:
        value, default = attrgetter(f"{part}.{name}"), getattr(defaults, name)
        flag = flags.get(name, name.replace("_", "-"))
        return Option(f"the {owner} option {f'--{flag}' if flag else name}", lambda job: value(job) != default)

    return {f"{part}.{each.name}": option(each.name) for each in fields(defaults)}


_POD = _fields_of(
    "pod",
    Pod(),
    "pod",
    pull_secrets="pull-secret",
    claims="claim",
    gather_s="gather",
    output_mib="output-size",
    patch="pod-patch",
    pull_policy="",
    pull_login="",
    host_ipc="",
)
_VM = _fields_of("vm", Vm(), "VM", install="vm-install", service_account="vm-service-account")
POD_OPTIONS, VM_OPTIONS = frozenset(_POD), frozenset(_VM)

# By the field of Job. Every backend honours the fields that are not here, such as the command, CPUs and time.
OPTIONS: Mapping[str, Option] = {
    "resources.nodes": Option("several nodes (--nodes)", lambda job: job.resources.nodes > 1),
    "resources.tasks_per_node": Option(
        "several tasks on a node (--tasks-per-node)", lambda job: job.resources.tasks_per_node > 1
    ),
    "resources.gpu_type": Option("a GPU type (--gpus TYPE:N)"),
    "resources.gpu_resource": Option(
        "GPUs other than nvidia.com/gpu and amd.com/gpu",
        lambda job: "/" in _gpu_resource(job) and not job.resources.gpu_vendor,
    ),
    "gpu_complex": Option("GPUs by a complex's name", lambda job: _gpu_resource(job) and "/" not in _gpu_resource(job)),
    "resources.memory_mib": Option("an amount of memory (--memory)"),
    "resources.memory_limit_mib": Option("a limit on memory"),
    "resources.exclusive": Option("an exclusive node (--exclusive)"),
    "resources.other_requests": Option("requests for Kubernetes's other resources"),
    "resources.other_limits": Option("limits on Kubernetes's other resources"),
    "placement.partition": Option("a partition (--partition)"),
    "placement.account": Option("an account (--account)"),
    "placement.qos": Option("a QOS (--qos)"),
    "placement.features": Option("node features (--constraint)"),
    "placement.nodes": Option("a list of nodes (--nodelist)"),
    "placement.exclude": Option("nodes to exclude (--exclude)"),
    "placement.selector": Option("a node selector (--selector)"),
    "placement.tolerations": Option("tolerations (--toleration)"),
    "placement.gpus": Option("GPUs by their numbers"),
    "placement.cpus": Option("CPUs by their numbers"),
    "runtime": Option("a container runtime (--runtime)"),
    "stage_image": Option("a staged image (--stage-image)"),
    "mounts": Option("mounts (--mount)"),
    "launcher": Option("a launcher (--launcher)", lambda job: job.launcher != "direct"),
    "array": Option("an array (--array)"),
    "checkpoint": Option("a checkpoint signal (--checkpoint)"),
    "code": Option("a code snapshot (--snapshot)"),
    "modules": Option("environment modules (--module)"),
    "venv": Option("a virtual environment (--venv)"),
    "conda": Option("a conda environment (--conda)"),
    "prepend": Option("folders in front of a search path"),
    "files": Option("files of the job's own"),
    "output": Option("the job's id, files or output folder in a text", _uses_stand_in),
    "after": Option("jobs that wait for others to succeed"),
    "after_any": Option("jobs that wait for any end of others"),
    "shares": Option("jobs that share their code and output"),
    "artifacts": Option("artifacts", lambda job: job.inputs or job.outputs),
    "blobs": Option("Azure blob storage"),
    **{f"options.{program}": _options_for(program) for program in ("sbatch", "srun", "qsub", "docker")},
    **_POD,
    **_VM,
}
# What a job of one or more tasks on one node may ask for, wherever gpuyard's own script starts the command.
TASK_OPTIONS = frozenset({"launcher", "array", "code", "venv", "conda", "prepend", "files", "output"})
GRAPH_OPTIONS = frozenset({"after", "after_any", "shares"})

# The flags of Capabilities, as a message names them.
TRAITS = {
    "containers": "containers (--image)",
    "host_files": "jobs outside a container that see the target's files",
    "work_folder": "a work folder that jobs write to",
    "shared_queue": "a queue that is shared with other users",
    "lists_nodes": "nodes to list",
    "runs_once": "a job that gets no second try after its node has crashed",
    "interactive": "interactive jobs (--interactive)",
    "continues": "a run that continues an earlier one",
    "all_memory": "all of a node's memory (--mem=0)",
}

# Fields of Target, by how the target is reached. Every backend takes `folder`.
FOR_SSH = ("host", "jump_host", "ssh_port", "ssh_key")
FOR_KUBERNETES = ("kubeconfig", "kube_context", "namespace")
FOR_VMS = ("project", "zone", "bucket", "max_vms")


@frozen
class Capabilities:
    """A backend's declaration. An option that it neither honours nor ignores is refused."""

    _: KW_ONLY
    # Starts a sentence, such as "Grid Engine".
    title: str
    # "MODULE:CLASS" of the Backend, which is imported only once it is used.
    implementation: str
    images: Images
    # The fields of Target that it takes.
    target_fields: tuple[str, ...]
    # Keys of OPTIONS.
    honours: frozenset[str]
    # Options that cannot change what a job gets here, each with the reason. They pass with a warning.
    ignores: Mapping[str, str] = field(default_factory=dict)
    # What to do in place of an option or a trait that is refused, or of "drain", with no full stop.
    advice: Mapping[str, str] = field(default_factory=dict)
    # Whether every job has to have an image.
    needs_image: bool = False
    # TRAITS says what these mean.
    host_files: bool = False
    work_folder: bool = False
    shared_queue: bool = False
    lists_nodes: bool = True
    interactive: bool = False
    all_memory: bool = False
    # Whether any machine can ask after a run, and not only the one that submitted it.
    reached_from_anywhere: bool = False
    # Whether every run leaves something that Backend.release has to remove.
    always_releases: bool = False
    # Its table in the config file, and that table's word for a partition.
    config_table: str | None = None
    partition_word: str = "partition"
    # For a batch scheduler: the program that submits a job. A machine that has it is a login node.
    submits_with: str | None = None

    @property
    def containers(self) -> bool:
        return self.images != Images.NONE

    @property
    def continues(self) -> bool:
        return "shares" in self.honours

    @property
    def runs_once(self) -> bool:
        """Whether a job can be kept from being queued again. Among the schedulers, only sbatch can be told so."""
        return not self.shared_queue or "options.sbatch" in self.honours

    @property
    def is_batch(self) -> bool:
        """Whether it is a scheduler behind a login node, which runs jobs as the user who logs in."""
        return self.submits_with is not None

    def has(self, name: str) -> bool:
        """Whether it has this trait, or honours this option."""
        if name in TRAITS:
            return bool(getattr(self, name))
        if name not in OPTIONS:
            raise KeyError(name)
        return name in self.honours

    def refuses(self, name: str) -> bool:
        return not self.has(name) and name not in self.ignores


@frozen
class Needs:
    """What a format needs of a backend."""

    # Such as "a pipeline".
    what: str
    # Keys of TRAITS and OPTIONS.
    names: tuple[str, ...] = ()

    def lacking(self, capabilities: Capabilities) -> list[str]:
        return [name for name in self.names if not capabilities.has(name)]


def describe(name: str) -> str:
    """A trait or an option, as a message names it."""
    return TRAITS.get(name) or OPTIONS[name].what


def asked_for(job: Job, names: Iterable[str]) -> list[str]:
    """Return the keys of OPTIONS, among `names`, that the job uses."""
    return [name for name in names if (OPTIONS[name].asked or attrgetter(name))(job)]
