"""Tell, on the target, what a job has made or changed in its copy of the code.

Such files arrive as FOLDER/WRITTEN/COPY/PATH, where COPY tells a job's copies of the code apart. A work folder's are
packed as they are fetched. A pod or a VM saves its own into the output before it goes.
"""

import re

from gpuyard.core import shell
from gpuyard.core.own_folder import WRITTEN
from gpuyard.core.run import Run

# The work folder's own copy.
SHARED = f"{WRITTEN}/shared"


def script() -> str:
    """The text of snapshot.sh."""
    return shell.fragments_beside(__file__)("snapshot.sh")


def caches() -> list[str]:
    """The names of the folders that snapshot.sh leaves out."""
    return re.findall(r"-name (\S+)", script())


def command(*arguments: str) -> str:
    return shell.words(["sh", "-c", script(), "snapshot.sh", *arguments])


def is_fetched(run: Run) -> bool:
    """An experiment's and a model's jobs have a folder for results, and keep data sets in their copy of the code."""
    return run.kind not in ("experiment", "model")
