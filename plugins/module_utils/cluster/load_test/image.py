"""Start the worker inside the admin's PyTorch image, with Apptainer or enroot."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

from .gpu import CannotRun

_CODE, _ROOT = "/.gpuyard/load", "/.gpuyard/root"
_PASSED_ON = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "SLURM_JOB_ID")
_BOOT = f"""\
import importlib, sys
sys.path.insert(0, "{_CODE}")
importlib.import_module(sys.argv[1] + ".cluster.load_test.worker").work_in_image(sys.argv[2])
"""
# Apptainer does not read the variables of an image in enroot's layout. The choice of GPU stays the scheduler's.
_READ_ENVIRONMENT = r"""
[ ! -r /etc/environment ] || while IFS= read -r line || [ -n "$line" ]; do
    case ${line%%=*} in "" | "$line" | [0-9]* | *[!A-Za-z0-9_]* | HOME | *_VISIBLE_DEVICES) continue ;; esac
    value=${line#*=}
    case $value in \"*\" | \'*\') value=${value#?} value=${value%?} ;; esac
    command export "${line%%=*}=$value"
done < /etc/environment
"""
_START = 'exec python3 -sB -c "$@"'


def command(image: str, request: dict[str, Any]) -> list[str]:
    """Both runtimes show the host's /dev, so the job's own /dev/kfd and render devices are there, and fenced."""
    if not image:
        raise CannotRun("AMD GPUs are tested with PyTorch, and gpuyard_load_test_image names no image")
    is_file = image.startswith(("/", ".")) or image.endswith((".sqsh", ".sif"))
    if is_file and not os.access(image, os.R_OK):
        raise CannotRun(f"the image {image} cannot be read on this node")
    # This is the zipapp, or the folder that holds our package.
    package = Path(os.path.abspath(__file__)).parents[2]
    mounts = {str(package.parent): _CODE, **({request["root"]: _ROOT} if request["simulated"] else {})}
    arguments = ["sh", _BOOT, package.name, json.dumps({**request, "root": _ROOT if request["simulated"] else "/"})]
    if apptainer := shutil.which("apptainer") or shutil.which("singularity"):
        source = os.path.abspath(image) if is_file else image if "://" in image else f"docker://{image}"
        script = _READ_ENVIRONMENT + _START if is_file and not image.endswith(".sif") else _START
        binds = [f"--bind={outside}:{inside}:ro" for outside, inside in mounts.items()]
        options = ["--no-eval", "--no-mount=home,cwd", "--writable-tmpfs", "--pwd=/", *binds]
        return [apptainer, "--quiet", "exec", *options, source, "/bin/sh", "-c", script, *arguments]
    if enroot := shutil.which("enroot"):
        if not image.endswith(".sqsh"):
            raise CannotRun(f"enroot starts only .sqsh files: make one of {image} with `gpuyard image import`")
        options = [word for name in _PASSED_ON if name in os.environ for word in ("--env", name)]
        for outside, inside in mounts.items():
            options += ["--mount", outside.replace(" ", r"\040") + f":{inside}:none:x-create=auto,rbind,ro"]
        return [enroot, "start", "--rw", *options, os.path.abspath(image), "/bin/sh", "-c", _START, *arguments]
    raise CannotRun("this node has neither Apptainer nor enroot to start the PyTorch image")


def environment() -> dict[str, str]:
    # Slurm may set several variables that choose GPUs, and HIP would apply one on top of the other.
    others = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    dropped = ("PYTHONPATH", "PYTHONHOME", *(others if "ROCR_VISIBLE_DEVICES" in os.environ else ()))
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    enroot = {"ENROOT_LOGIN_SHELL": "n", "ENROOT_MOUNT_HOME": "n", "ENROOT_REMAP_ROOT": "n"}
    return {**kept, **enroot, "NVIDIA_VISIBLE_DEVICES": "void"}
