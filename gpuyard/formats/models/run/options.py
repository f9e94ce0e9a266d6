"""What a run of models is asked for, beyond its context. The command and the playbook both fill it in."""

from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Needs, capabilities, require
from gpuyard.formats.models.build.options import BuildOptions

NEEDS = Needs("a model", ("mounts", "code", "output"))


def block_of(backend: str) -> str:
    """Return madengine's name for this kind of backend, which says which block of a context it takes."""
    declared = capabilities(backend)
    return "slurm" if declared.is_batch else "k8s" if declared.has("pod.patch") else "docker"


def check_backend(backend: str, context_target: str, option: str = "--backend") -> None:
    """Refuse a backend that the user has named, if it cannot run what the context asks for."""
    require(NEEDS, backend)
    if (block := block_of(backend)) != context_target:
        advice = "Take that block out" if block == "docker" else f'Give it a "{block}" block'
        raise GpuyardError(
            f"{option} is {backend}, but the context is for {context_target}. "
            f'A "slurm" or "k8s" block chooses that, and a context with neither is for Docker. '
            f"{advice}, or leave {option} out."
        )


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    root: Path = field(kw_only=False)
    tags: tuple[str, ...] = ()
    # Run what this manifest lists, and build nothing.
    manifest_file: Path | None = None
    manifest_output: Path = Path("build_manifest.json")
    build: BuildOptions = BuildOptions()  # noqa: RUF009
    output: Path = Path("perf.csv")
    # None is the model's own, and 0 is no limit.
    timeout_s: int | None = None
    data_config: Path | None = None
    tools_config: Path | None = None
    keep_model_dir: bool = False
    skip_model_run: bool = False
    skip_gpu_arch: bool = True
    run_deprecated: bool = False
    # Further files of the user's that the jobs' copies of the project can do without.
    own_files: tuple[Path, ...] = ()
