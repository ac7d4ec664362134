"""Importing asyncssh, which takes too long for start-up or for the event loop, and checking that it fits."""

import asyncio
import threading
import warnings
from importlib import import_module

from slurmtui.errors import UsageError

_one_at_a_time = threading.Lock()


class UnusableAsyncssh(UsageError):
    """The installed asyncssh cannot be imported, or has changed a name that `compat.py` relies on."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            "slurmtui cannot use the installed asyncssh",
            reason,
            "Upgrade slurmtui, or install an earlier asyncssh.",
        )


async def import_with_asyncssh(module: str) -> None:
    """Imports a module that needs asyncssh, in a thread. Raises UnusableAsyncssh."""
    # Not catch_warnings(), which would undo the filters that other threads set meanwhile.
    warnings.filterwarnings("ignore", message="DSA is deprecated", module=r"asyncssh\.")
    await asyncio.to_thread(_import, module)


def _import(module: str) -> None:
    with _one_at_a_time:
        try:
            from slurmtui.remote.ssh import compat
        except (ImportError, AttributeError, TypeError) as error:
            raise UnusableAsyncssh(f"Importing it failed: {error}.") from None
        if changed := compat.changed_names():
            raise UnusableAsyncssh(f"Version {compat.VERSION} has changed {', '.join(changed)}.")
        import_module(module)
