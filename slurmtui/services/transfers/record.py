"""Which files transfers have written, so that ours can be replaced and nobody else's is."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.text import decode, encode

FILE_NAME = "written-v1.sqlite3"
# `earlier` is there because a row is written before its file, which may then never arrive.
_SCHEMA = """CREATE TABLE IF NOT EXISTS written (
    machine TEXT NOT NULL, path BLOB NOT NULL, source BLOB NOT NULL, stamp BLOB NOT NULL,
    earlier BLOB NOT NULL, written_at INTEGER NOT NULL, PRIMARY KEY (machine, path)
) WITHOUT ROWID"""
_KEPT_SECONDS = 400 * 86400
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_Outcome = TypeVar("_Outcome")


def stamp_of(entry: FileEntry) -> str:
    if entry.link_target is not None:
        return f"-> {entry.link_target}"
    is_executable = "x" if entry.mode & 0o100 else "-"
    return f"{entry.size} {entry.modified!r} {is_executable} {entry.mode:o} {entry.changed!r}"


def is_outdated(copy: FileEntry, stamp: str, source: FileEntry) -> bool:
    """Whether the source is plainly not as it was when the copy got this stamp, or has been closed since."""
    # One from an earlier release ends after the executable bit.
    then, now = stamp.split(), stamp_of(source).split()
    if source.link_target is not None or then[:3] != now[:3]:
        return stamp != stamp_of(source)
    return then[3:4] != now[3:4] and bool(copy.mode & ~source.mode & 0o077)


def bears(entry: FileEntry, stamp: str) -> bool:
    """Whether the entry is as it was when it was written from a source with this stamp."""
    if entry.link_target is not None or stamp.startswith("->"):
        return stamp == stamp_of(entry)
    if entry.kind is not FileKind.FILE or not stamp.startswith(f"{entry.size} "):
        return False
    given = float(stamp.split()[1])
    # SFTP and some disks keep whole seconds, and FAT only even ones.
    rounded = (math.floor(given), given // 2 * 2, -(-given // 2) * 2)
    return abs(entry.modified - given) < 1e-5 or entry.modified in rounded


class Record:
    """Blocks, and raises only sqlite3.Error and OSError. With no folder it lasts until the program ends."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._in_memory: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def stamps(self, machine: str, paths: Iterable[str]) -> list[tuple[str, ...]]:
        """For these paths and all under them: the path, its source, its latest stamp and the one before."""
        query = (
            "SELECT path, source, stamp, earlier FROM written WHERE machine = ? AND path >= ? AND path < ?"
        )
        # "0" follows "/".
        spans = [(machine, encode(path), encode(path) + b"0") for path in paths]
        rows = self._use(lambda store: [row for span in spans for row in store.execute(query, span)])
        return [tuple(map(decode, row)) for row in rows]

    def enter(self, machine: str, files: Sequence[tuple[str, str, str, str]]) -> None:
        """Each is a path, its source, the stamp that it is about to get, and the one that it has if ours."""
        now = int(time.time())

        def write(store: sqlite3.Connection) -> None:
            store.execute("DELETE FROM written WHERE written_at < ?", (now - _KEPT_SECONDS,))
            rows = ((machine, *map(encode, file), now) for file in files)
            store.executemany("INSERT OR REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?)", rows)

        self._use(write)

    def _use(self, action: Callable[[sqlite3.Connection], _Outcome]) -> _Outcome:
        with self._lock:
            if self.folder is None:
                self._in_memory = self._in_memory or sqlite3.connect(":memory:", check_same_thread=False)
                return _transact(self._in_memory, action)
            path = self.folder / FILE_NAME
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            try:
                with closing(sqlite3.connect(path)) as store:
                    return _transact(store, action)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", None) in _DAMAGE:
                    path.unlink(missing_ok=True)
                raise


def _transact(store: sqlite3.Connection, action: Callable[[sqlite3.Connection], _Outcome]) -> _Outcome:
    # Waiting for the disk would delay every transfer, and a lost row costs only a question.
    store.execute("PRAGMA synchronous = OFF")
    with store:
        store.execute(_SCHEMA)
        return action(store)
