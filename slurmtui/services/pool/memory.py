"""What a pool remembers through a restart, and the lock that keeps a second copy off this machine."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from slurmtui.errors import ActionFailed
from slurmtui.model.pool_crashes import Setbacks

MEMORY_VERSION = 1


class Remembered(Struct, kw_only=True):
    version: int = MEMORY_VERSION
    workers: set[str] = set()
    """Ids whose end has not been seen."""
    asked: dict[str, float] = {}
    """When each run of a worker was first asked to leave."""
    tag: str | None = None
    """Of a submit whose outcome is not known."""
    setbacks: Setbacks = Setbacks()


class _Versioned(Struct):
    version: int


class PoolMemory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = b""
        self.kept = Remembered()
        try:
            self._saved = path.read_bytes()
            if msgspec.json.decode(self._saved, type=_Versioned).version > MEMORY_VERSION:
                raise ActionFailed(f"A newer slurmtui wrote {path}", hint="Upgrade slurmtui.")
            self.kept = msgspec.json.decode(self._saved, type=Remembered)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            hint = "Remove it to go on. Workers that are draining may then be drained again."
            raise ActionFailed(f"The pool's record {path} cannot be read", str(error), hint) from None

    def save(self) -> None:
        """Before each deed that must not be done twice."""
        data = msgspec.json.encode(self.kept, order="deterministic")
        if data == self._saved:
            return
        draft = self._path.with_suffix(".new")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            raise _unwritable(self._path, error) from None
        self._saved = data


@contextmanager
def open_memory(folder: Path, name: str, cluster_identity: str) -> Iterator[PoolMemory]:
    path = folder / "pools" / f"{name}-{cluster_identity}.json"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("a+b", buffering=0)
    except OSError as error:
        raise _unwritable(path, error) from None
    with lock:
        # Some network file systems have no locks. The lease on the cluster then stands alone.
        with suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                process = lock.read(20).decode(errors="replace")
                raise ActionFailed(
                    f"The pool {name} is already running on this machine, as process {process or 'unknown'}",
                    hint="Stop that one first, or give this pool another name.",
                ) from None
            lock.truncate(0)
            lock.write(str(os.getpid()).encode())
        yield PoolMemory(path)


def _unwritable(path: Path, error: OSError) -> ActionFailed:
    return ActionFailed(
        f"The pool cannot keep its record in {path.parent}: {error.strerror}",
        hint="Free some space there, or set XDG_STATE_HOME to another folder.",
    )
