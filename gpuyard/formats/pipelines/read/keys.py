"""Unknown keys. One that stands for a known key is an error, since the stage would run without what it says."""

import re
from collections.abc import Collection, Mapping

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, nearest

_ALIKE = 0.8


def check_keys(
    at: Field, known: Collection[str], other_names: Mapping[str, str] | None = None, but: Collection[str] = ()
) -> None:
    """Report unknown keys, except those in `but`. `other_names` maps synonyms to the known keys."""
    for key, entry in at.entries().items():
        if key in known or key in but:
            continue
        plain = re.sub(r"[- ]", "_", key.lower())
        # These prefixes set a key aside on purpose.
        aside = key.startswith(("_", ".", "x-"))
        meant = None if aside else (other_names or {}).get(plain) or nearest(plain, known, _ALIKE)
        # Every type runs the same way.
        if meant and meant != "type":
            entry.error(f'unknown key, so what it says would be lost. Did you mean "{meant}"?')
        else:
            entry.warn(f'unknown key, ignored. The nearest known one is "{nearest(key, known)}".')
