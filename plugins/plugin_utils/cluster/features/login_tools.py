"""The command `gpuyard` for every user of a login node, in the version that is running this."""

from typing import Any

from ....module_utils.cluster.login_tools import COMMAND, HOME
from .feature import Place, Variables


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    if not variables["gpuyard_login_tools"] or not place.is_login:
        return None
    # Imported here, so that other hosts do not wait for it to load.
    from .. import bundle

    release = bundle.release()
    return {"release": release, "lacking": bundle.lacking(), "watched": [str(COMMAND), f"{HOME}/{release}/gpuyard"]}
