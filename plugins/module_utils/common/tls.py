"""How gpuyard's clients check a server's certificate."""

from __future__ import annotations

import os
import ssl


def client_context(cafile: str | os.PathLike[str] | None = None) -> ssl.SSLContext:
    """Trust the authorities in `cafile`, or else the system's, by the same rules on every Python.

    From 3.13 on, Python refuses authorities whose certificates lack newer extensions. curl and the clouds' own tools
    accept those, and many a site and older cluster has one.
    """
    context = ssl.create_default_context(cafile=cafile)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
