"""Which packages a host still needs for the parts that it plays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .survey import Survey


def with_packages(survey: Survey, wanted: Mapping[str, Any]) -> Survey:
    """`wanted` has the host's parts, its slurm_packages as "named", and the names of the site's parts that are on."""
    return survey
