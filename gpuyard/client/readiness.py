"""Look on the target for what a job needs there, so that it does not wait in the queue only to fail."""

import re
from collections.abc import Iterable

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core import shell
from gpuyard.core.run import Job, Run
from gpuyard.core.task_script import task_script
from gpuyard.log import logger
from gpuyard.target.transports import Transport


def check_image_files(files: Iterable[str], transport: Transport) -> None:
    for file in sorted(files):
        if transport.execute(f"[ -r {shell.path(file)} ]").code == 1:
            logger.warning(f"there is no {file} where the job is submitted. It fails unless its nodes have it.")


def check_environments(run: Run, transport: Transport) -> None:
    """An image's own environment, or one that a module brings, can be seen only once the job runs."""
    wanted = (job for job in run.jobs if (job.venv or job.conda) and not (job.image or job.modules))
    # The job's own activation, so that the two cannot disagree.
    probes = (
        Job("probe", ("/bin/sh", "-c", ":"), environment=job.environment, workdir="/", venv=job.venv, conda=job.conda)
        for job in wanted
    )
    for script in dict.fromkeys(map(task_script, probes)):
        reply = transport.execute('"$(command -v bash || echo sh)" -c "$(cat)"', shell.encoded(script))
        # Any other failure may be this machine's alone, such as an activation script that looks for a GPU.
        if reply.code and (found := re.search(r"^gpuyard: (.*)", reply.errors, re.MULTILINE | re.DOTALL)):
            raise GpuyardError(f"{found[1].strip()} Nothing was queued.")
