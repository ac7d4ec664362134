"""What is stored of transfers: the unfinished ones, and the files that were copied."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from slurmtui.base.files import atomic_write, lock_file
from slurmtui.base.text import decode, encode
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.model.transfer import TRANSFER_VERSION, TransferRequest
from slurmtui.store.database import create_private

FOLDER = "transfers"

FILE_NAME = "written-v1.sqlite3"
# `earlier` is there because a row is written before its file, which may then never arrive.
_SCHEMA = """CREATE TABLE IF NOT EXISTS written (
    machine TEXT NOT NULL, path BLOB NOT NULL, source BLOB NOT NULL, stamp BLOB NOT NULL,
    earlier BLOB NOT NULL, written_at INTEGER NOT NULL, PRIMARY KEY (machine, path)
) WITHOUT ROWID"""
_RETENTION = 400 * 86400
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_Result = TypeVar("_Result")


class SavedTransfer:
    """The locked file of an unfinished transfer. The process that holds the lock carries it out."""

    def __init__(self, order: TransferRequest, path: Path, file: BinaryIO) -> None:
        self.request = order
        self._path = path
        self._file = file

    def release(self) -> None:
        """Unlocks the file, which leaves the transfer to the next run."""
        self._file.close()

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self.release()


def save_transfer(folder: Path, request: TransferRequest) -> SavedTransfer:
    """Saves the request in a new, locked file. Raises OSError."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{time.time_ns()}-{os.getpid()}.json"
    with ExitStack() as on_failure:
        with atomic_write(path) as file:
            # Locked before it has its name. A second descriptor holds the lock once the first is closed.
            held = on_failure.enter_context(open(os.dup(file.fileno()), "wb", buffering=0))
            lock_file(held)
            file.write(to_json(request).encode())
        on_failure.pop_all()
    return SavedTransfer(request, path, held)


def claim_all(folder: Path) -> tuple[list[SavedTransfer], list[str]]:
    """Locks and returns the transfers that no slurmtui holds, oldest first, with a note on each bad file."""
    claimed, notes = [], []
    for path in sorted(folder.glob("*.json")):
        try:
            file = path.open("r+b", buffering=0)
        except OSError:
            continue
        try:
            lock_file(file)
            if path.exists():
                claimed.append(SavedTransfer(_read(file), path, file))
                continue
        except BlockingIOError:
            pass
        except (ValueError, OSError) as error:
            notes.append(f"A saved transfer cannot be resumed: {error}. To drop it, delete {path}")
        file.close()
    return claimed, notes


def _read(file: BinaryIO) -> TransferRequest:
    request = from_json(text := file.read(), TransferRequest, TRANSFER_VERSION)
    if from_json(text, dict).get("harvest"):
        raise ValueError("it is for results, and has not been migrated yet")
    return request


class CopiedFiles:
    """The record of which files transfers have written, so that only those are ever replaced.

    It blocks, and raises only OSError. With no folder it is in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._in_memory: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def stamps(self, machine: str, paths: Iterable[str]) -> list[tuple[str, ...]]:
        """Returns (path, source, latest stamp, earlier stamp) for these paths and all under them."""
        query = (
            "SELECT path, source, stamp, earlier FROM written WHERE machine = ? AND path >= ? AND path < ?"
        )
        # "0" follows "/".
        spans = [(machine, encode(path), encode(path) + b"0") for path in paths]
        rows = self._use(lambda store: [row for span in spans for row in store.execute(query, span)])
        return [tuple(map(decode, row)) for row in rows]

    def enter(self, machine: str, files: Sequence[tuple[str, str, str, str]]) -> None:
        """Records files about to be written, each as (path, source, new stamp, present stamp if ours)."""
        now = int(time.time())

        def write(store: sqlite3.Connection) -> None:
            store.execute("DELETE FROM written WHERE written_at < ?", (now - _RETENTION,))
            rows = ((machine, *map(encode, file), now) for file in files)
            store.executemany("INSERT OR REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?)", rows)

        self._use(write)

    def _use(self, action: Callable[[sqlite3.Connection], _Result]) -> _Result:
        with self._lock:
            try:
                if self.folder is None:
                    self._in_memory = self._in_memory or sqlite3.connect(":memory:", check_same_thread=False)
                    return _transact(self._in_memory, action)
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                create_private(self.folder / FILE_NAME)
                with closing(sqlite3.connect(self.folder / FILE_NAME)) as store:
                    return _transact(store, action)
            except sqlite3.Error as error:
                if self.folder and getattr(error, "sqlite_errorcode", None) in _DAMAGE:
                    (self.folder / FILE_NAME).unlink(missing_ok=True)
                raise OSError(str(error)) from None


def _transact(store: sqlite3.Connection, action: Callable[[sqlite3.Connection], _Result]) -> _Result:
    # Waiting for the disk would delay every transfer, and a lost row costs only a question.
    store.execute("PRAGMA synchronous = OFF")
    with store:
        store.execute(_SCHEMA)
        return action(store)
