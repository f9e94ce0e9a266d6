"""Container runtimes for batch schedulers. The node that runs a job picks one, so rendering assumes nothing.

Each is a file of bash that defines `_has_NAME` and `_start_NAME`. The latter runs /.gpuyard/task.sh in `$_image` with
`${_mounts[@]}` (each SOURCE:TARGET:ro or :rw), as the user, on a root that is writable and thrown away. The scheduler
gives it `_step COMMAND` to start the job's tasks, `_each_node COMMAND`, and `_is_over JOB_ID`.
"""

from pathlib import Path

# In order of preference, with the endings of the image files that each can run.
RUNTIMES = {
    "pyxis": (".sqsh", ".squashfs"),
    "enroot": (".sqsh", ".squashfs"),
    "apptainer": (".sqsh", ".squashfs", ".sif"),
}


def is_image_file(image: str) -> bool:
    return "://" not in image and bool(runtimes_for(image))


def runtimes_for(image_file: str) -> list[str]:
    return [name for name, endings in RUNTIMES.items() if image_file.endswith(endings)]


def functions(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sh").read_text(encoding="utf-8").removeprefix("# shellcheck shell=bash\n")
