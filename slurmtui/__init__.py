"""One live grid of your jobs on every cluster, with their logs and files.

The names in `__all__` are the Python API: start at `Client` or `AsyncClient`. Every module is internal.
"""

__version__ = "0.1.0"

__all__ = [
    "ActionFailed",
    "AsyncClient",
    "AsyncJob",
    "Attempt",
    "Client",
    "CurvePoint",
    "Downloaded",
    "HostKeyNotTrusted",
    "Job",
    "JobInfo",
    "KeyRefused",
    "LogChunk",
    "LoginMessage",
    "LoginNeeded",
    "LoginRefused",
    "NotFound",
    "Question",
    "Ranked",
    "RemoteScript",
    "ScriptText",
    "SlurmtuiError",
    "State",
    "Task",
    "Uncertain",
    "Unreachable",
    "Uploaded",
    "UsageError",
    "WaitTimedOut",
]

_NOT_ON_WINDOWS = "slurmtui does not run on native Windows. Run `wsl --install`, and install it inside WSL."

# Every command imports this file, so it imports nothing until a name is used: not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from slurmtui.api.blocking import Client, Job
    from slurmtui.api.client import AsyncClient
    from slurmtui.api.job import AsyncJob
    from slurmtui.api.records import (
        Attempt,
        Downloaded,
        JobInfo,
        LogChunk,
        LoginMessage,
        Question,
        RemoteScript,
        ScriptText,
        Uploaded,
    )
    from slurmtui.api.rows import CurvePoint, Ranked, Task
    from slurmtui.errors import (
        ActionFailed,
        HostKeyNotTrusted,
        KeyRefused,
        LoginNeeded,
        LoginRefused,
        NotFound,
        SlurmtuiError,
        Uncertain,
        Unreachable,
        UsageError,
        WaitTimedOut,
    )
    from slurmtui.model.job import State
else:
    # The quickest to load first, and each name's own module before those that import it.
    _API_MODULES = ("errors", "api.records", "api.rows", "api.job", "api.client", "api.blocking")

    def __getattr__(name):
        import sys
        from importlib import import_module

        if sys.platform == "win32" and name in __all__:
            raise ImportError(_NOT_ON_WINDOWS)
        for module_name in _API_MODULES if name in __all__ else ():
            if value := getattr(import_module(f"{__name__}.{module_name}"), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
