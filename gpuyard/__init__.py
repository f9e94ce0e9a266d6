"""Submit jobs and follow them. The names in `__all__` are the Python API, and all else in this package is private."""

from typing import TYPE_CHECKING

__all__ = [
    "GpuyardError",
    "ModelhubCredential",
    "PipelineManager",
    "Run",
    "State",
    "Status",
    "attach",
    "dry_run",
    "submit",
]

if TYPE_CHECKING:
    from gpuyard.api.jobs import GpuyardError, Run, State, Status, attach, dry_run, submit
    from gpuyard.api.modelhub import ModelhubCredential, PipelineManager
else:
    # The command imports this package too, and must not wait for the API to load.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in ("ModelhubCredential", "PipelineManager"):
            from gpuyard.api import modelhub

            return getattr(modelhub, name)
        from gpuyard.api import jobs

        return getattr(jobs, name)

    def __dir__():
        return list(__all__)
