"""A Run is a graph of Jobs. Every input format becomes one, and backends know nothing else."""

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Any

from gpuyard.frozen import frozen

# Stand-ins for what is known only once a job runs. They may be part of a command's word or of a variable's value, and
# JOB_ID also of a mount. Users' own text cannot hold a NUL, so it is never mistaken for one.
JOB_ID = "\0job-id\0"
JOB_FILES = "\0job-files\0"
# A folder that every task of the job can write to, that outlasts a requeue, and that Client.fetch brings back.
JOB_OUTPUT = "\0job-output\0"
# A run with this label has one job, which gets the user's terminal.
INTERACTIVE = "interactive"
# By the start of Kubernetes's name for a GPU.
GPU_VENDORS = {"nvidia.com": "nvidia", "amd.com": "amd"}


@frozen
class Resources:
    """None leaves the choice to the target."""

    nodes: int = 1
    tasks_per_node: int = 1
    gpus_per_node: int = 0
    gpu_type: str | None = None
    cpus_per_task: int | None = None
    memory_mib: int | None = None
    time_limit_s: int | None = None
    exclusive: bool = False
    # Finer than cpus_per_task, and in its place. A backend that hands out whole CPUs rounds up.
    millicpus: int | None = None
    # What a task may grow to, where that is more than it is promised.
    millicpus_limit: int | None = None
    memory_limit_mib: int | None = None
    # Kubernetes's name for the GPUs. None is the one that the nodes offer.
    gpu_resource: str | None = None
    # Kubernetes's other resources, such as ephemeral-storage, as quantities by name.
    other_requests: Mapping[str, str] = field(default_factory=dict)
    other_limits: Mapping[str, str] = field(default_factory=dict)
    # Whether memory_mib is only a request, which a task may exceed where there is no memory_limit_mib.
    memory_is_request: bool = False

    @property
    def gpu_vendor(self) -> str | None:
        return GPU_VENDORS.get((self.gpu_resource or "").partition("/")[0])


@frozen
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    seconds: int | None = None


@frozen
class Placement:
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    features: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Where no scheduler hands them out: the GPUs to choose from, and the CPUs to keep to, by their numbers.
    gpus: tuple[int, ...] = ()
    cpus: tuple[int, ...] = ()
    # Labels that a node must have. On Slurm they stand for features.
    selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


@frozen
class Mount:
    source: str
    target: str
    read_only: bool = False


@frozen
class Artifact:
    """A file or folder that one job leaves and later ones read, each at its own `path` in the container."""

    name: str
    path: str
    # Whether it is kept packed between jobs.
    archive: bool = False
    # For an input that an earlier run made: that run's work folder, on the same target.
    from_work: str | None = None


@frozen
class Blob:
    """A container of Azure Blob Storage at `path`. What the job writes there is kept."""

    url: str
    container: str
    path: str


@frozen
class Claim:
    """A PersistentVolumeClaim that exists, at `path`."""

    name: str
    path: str
    read_only: bool = False


@frozen
class Pod:
    """What only Kubernetes knows."""

    service_account: str | None = None
    pull_policy: str | None = None
    pull_secrets: tuple[str, ...] = ()
    host_ipc: bool = False
    # How often a job that has lost a pod, as to an eviction, is tried again.
    retries: int = 0
    claims: tuple[Claim, ...] = ()
    # Keeps JOB_OUTPUT on a claim of this class, which the run makes, or on one that exists.
    output_storage_class: str | None = None
    output_claim: str | None = None
    # How long the pods that have started wait for the others.
    gather_s: int = 600
    # One of the job's secrets, which holds a Docker config.json. It pulls the image, and is no variable of the job.
    pull_login: str | None = None
    # Sends JOB_OUTPUT through the pod's log, for a cluster that has no storage to claim.
    output_in_log: bool = False
    # Laid over each pod's template, as `kubectl patch` would.
    patch: Mapping[str, Any] = field(default_factory=dict)
    # The size of the claim that the run makes for JOB_OUTPUT.
    output_mib: int | None = None


@frozen
class Vm:
    """What only Compute Engine knows. None is worked out from the job's resources."""

    spot: bool = False
    machine_type: str | None = None
    # An accelerator type, such as v3-8.
    tpu: str | None = None
    disk_gb: int | None = None
    # PROJECT/FAMILY, of the boot disk.
    image_family: str | None = None
    # A script in the job's code, which runs on each new VM ahead of the command.
    install: str | None = None
    service_account: str | None = None
    subnet: str | None = None
    # Whether the VM goes without a public address.
    private_address: bool = False
    disk_type: str | None = None


@frozen
class Array:
    """`size` copies of a job, told apart by GPUYARD_ARRAY_INDEX, of which at most `limit` run at once."""

    size: int
    limit: int | None = None
    # The `size` indices in rising order, unless they count from 0 without a gap.
    numbers: tuple[int, ...] = ()


@frozen
class Checkpoint:
    """The job gets `signal` ahead of its time limit or on preemption, and is then queued again, `requeues` times."""

    signal: str = "USR1"
    before_s: int = 120
    requeues: int = 3


@frozen
class Code:
    """A folder of the submitting machine, of which the job gets a writable copy of its own, made at submission.

    The job starts in the copy, or in its `workdir` below it if that is a relative path.
    """

    source: str
    # Where a container finds the copy.
    path: str = "/code"
    # Paths below `source`. The first are never copied, and the second even though git ignores them.
    leave_out: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()


@frozen
class Parallel:
    """How a framework's launcher spreads the work. None is the launcher's default."""

    # On each node. The default is one for each GPU, or one.
    processes: int | None = None
    tensor: int | None = None
    pipeline: int | None = None
    context: int | None = None
    # Where the ranks meet, and where a server listens.
    port: int | None = None
    serve_port: int | None = None


@frozen
class Job:
    name: str
    command: tuple[str, ...]
    # A URI, which is imported before the run is queued, or the path of an image file on the target.
    image: str | None = None
    # A key of RUNTIMES, or None for whichever the node has.
    runtime: str | None = None
    stage_image: bool = False
    resources: Resources = Resources()
    placement: Placement = Placement()
    # A key of LAUNCHERS.
    launcher: str = "direct"
    # None unsets a variable.
    environment: Mapping[str, str | None] = field(default_factory=dict)
    # Folders to put in front of a list such as LD_LIBRARY_PATH, whose value the image decides.
    prepend: Mapping[str, str] = field(default_factory=dict)
    # Variables of the submitting process. Only their names are ever recorded.
    secrets: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    # None is the image's own, or without an image the home folder.
    workdir: str | None = None
    # Small text files by name, which the job finds in the folder JOB_FILES.
    files: Mapping[str, str] = field(default_factory=dict)
    array: Array | None = None
    # Jobs that have to succeed first.
    after: tuple[str, ...] = ()
    inputs: tuple[Artifact, ...] = ()
    outputs: tuple[Artifact, ...] = ()
    # Further arguments by the program that takes them, such as {"sbatch": ("--reservation=x",)}.
    options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    code: Code | None = None
    parallel: Parallel = Parallel()
    # Environment modules to load on the node, outside any container.
    modules: tuple[str, ...] = ()
    # The path of a virtual environment, or the name or path of a conda environment, that the command runs in.
    venv: str | None = None
    conda: str | None = None
    blobs: tuple[Blob, ...] = ()
    pod: Pod = Pod()
    # Under Docker, run as the image's user, as Kubernetes does, and not as the one who submits.
    as_image_user: bool = False
    # Jobs that have to end first, in whatever way.
    after_any: tuple[str, ...] = ()
    # An earlier job of the run, whose copy of the code and JOB_OUTPUT this one has too.
    shares: str | None = None
    vm: Vm = Vm()
    # Whether it only reports on the run, as to Slack. Such a job does not count towards the run's state.
    incidental: bool = False
    # The command of this array itself gives each task a working folder of its own.
    makes_own_folder: bool = False

    @property
    def owner(self) -> str:
        """The job after which its copy of the code and its JOB_OUTPUT are named."""
        return self.shares or self.name

    @property
    def indices(self) -> list[int | None]:
        """One for each task that has a state and a log of its own."""
        return list(self.array.numbers or range(self.array.size)) if self.array else [None]


@frozen
class Earlier:
    """A job of an earlier run on the same target, by that run's work folder. Of jobs that share, it is the owner."""

    work: str
    job: str


@frozen
class Run:
    name: str
    # Each after the jobs that it waits for.
    jobs: tuple[Job, ...]
    # The format that it came from.
    kind: str = "command"
    # What that format wants to find in the record later.
    labels: Mapping[str, str] = field(default_factory=dict)
    # How many of its jobs may run at once where they would share one machine.
    at_once: int | None = None
    # The first job starts with a copy of that job's JOB_OUTPUT, and its code is laid over a copy of that job's.
    continues: Earlier | None = None
    # These two serve only the checks before submission, and are not recorded.
    # Its format's Needs.names, so that a refusal suggests no backend that the format would refuse.
    needs: tuple[str, ...] = field(default=(), compare=False)
    # Keys of OPTIONS that come from a file which was written for other targets too. A backend that cannot honour one
    # warns, where it would refuse the user's own flag.
    hints: tuple[str, ...] = field(default=(), compare=False)

    @property
    def tasks(self) -> list[tuple[str, int | None]]:
        """Each task as its job's name and its index."""
        return [(job.name, index) for job in self.jobs for index in job.indices]

    @property
    def is_interactive(self) -> bool:
        return self.labels.get(INTERACTIVE) == "true"

    @cached_property
    def by_name(self) -> Mapping[str, Job]:
        return {job.name: job for job in self.jobs}

    @cached_property
    def shared(self) -> frozenset[str]:
        """The jobs whose folders others share."""
        return frozenset(job.shares for job in self.jobs if job.shares)


@frozen
class Target:
    # A key of BACKENDS.
    backend: str = "slurm"
    # Anything that ssh takes as a destination, or None for this machine.
    host: str | None = None
    # Holds the runs' work folders and imported images, and every node must see it. None is the target's GPUYARD_HOME.
    folder: str | None = None
    # For Kubernetes and Argo. None is what kubectl would take.
    kubeconfig: str | None = None
    kube_context: str | None = None
    namespace: str | None = None
    # For `host`. None leaves each to ~/.ssh/config. The key serves the jump host too.
    jump_host: str | None = None
    ssh_port: int | None = None
    ssh_key: str | None = None
    # For Compute Engine. None is what gcloud would take. The bucket holds the code, the logs and the results.
    project: str | None = None
    zone: str | None = None
    bucket: str | None = None
    max_vms: int | None = None
    # For Slurm: one of several clusters behind the login node. None is the login node's own.
    cluster: str | None = None
