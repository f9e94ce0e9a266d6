"""What a run of models is asked for, beyond its context. The command and the playbook both fill it in."""

from dataclasses import dataclass
from pathlib import Path

from gpuyard.formats.models.build.options import BuildOptions


@dataclass(frozen=True)
class RunOptions:
    root: Path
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
