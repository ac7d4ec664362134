"""What a pool remembers through a restart, and the lock that keeps a second copy off this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, field

from slurmtui.base.files import lock_file
from slurmtui.base.versioned_json import NewerVersion, from_json, to_json, write_json
from slurmtui.errors import ActionFailed
from slurmtui.model.pool import CrashBackoff

POOL_STATE_VERSION = 1


class PoolState(Struct, kw_only=True):
    """What a pool stores, to carry on after a restart."""

    version: int = POOL_STATE_VERSION
    workers: set[str] = set()
    """The ids of workers whose end has not been seen."""
    asked: dict[str, float] = {}
    """When each run of a worker was first asked to leave."""
    tag: str | None = None
    """The tag of a submit whose outcome is not known."""
    crashes: CrashBackoff = field(default=CrashBackoff(), name="setbacks")


class PoolStore:
    """A pool's state file. `kept` is the state, and `save` writes it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = ""
        self.state = PoolState()
        try:
            self.state = from_json(path.read_bytes(), PoolState, POOL_STATE_VERSION)
            self._saved = to_json(self.state)
        except FileNotFoundError:
            pass
        except NewerVersion:
            raise ActionFailed(f"A newer slurmtui wrote {path}", hint="Upgrade slurmtui.") from None
        except (OSError, ValueError) as error:
            hint = "Remove it to continue. Workers that are draining may then be drained again."
            raise ActionFailed(f"The pool's record {path} cannot be read", str(error), hint) from None

    def save(self) -> None:
        """Writes the state if it has changed. Call it before each action that must not be done twice."""
        if (data := to_json(self.state)) == self._saved:
            return
        try:
            write_json(self._path, self.state)
        except OSError as error:
            raise _unwritable(self._path, error) from None
        self._saved = data


@contextmanager
def open_pool_store(folder: Path, name: str, cluster_identity: str) -> Iterator[PoolStore]:
    """Locks and opens a pool's state. Raises ActionFailed if the pool already runs on this machine."""
    path = folder / "pools" / f"{name}-{cluster_identity}.json"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("a+b", buffering=0)
    except OSError as error:
        raise _unwritable(path, error) from None
    with lock:
        try:
            # Where the file system has no locks, the lease on the cluster stands alone.
            lock_file(lock)
        except BlockingIOError:
            lock.seek(0)
            process = lock.read(20).decode(errors="replace")
            raise ActionFailed(
                f"The pool {name} is already running on this machine, as process {process or 'unknown'}",
                hint="Stop that one first, or give this pool another name.",
            ) from None
        with suppress(OSError):
            lock.truncate(0)
            lock.write(str(os.getpid()).encode())
        yield PoolStore(path)


def _unwritable(path: Path, error: OSError) -> ActionFailed:
    return ActionFailed(
        f"The pool cannot keep its record in {path.parent}: {error.strerror}",
        hint="Free some space there, or set XDG_STATE_HOME to another folder.",
    )
