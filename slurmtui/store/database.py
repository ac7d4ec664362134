"""The store's SQLite files: their schemas, opening them, and carrying on when they cannot be used."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from slurmtui.base.files import lock_file

Result = TypeVar("Result")


class Format(NamedTuple):
    """The name, version and schema of one SQLite file."""

    file_name: str
    version: int
    tables: str
    holds: str
    """What the file holds, as messages name it."""
    is_a_cache: bool
    """Whether it is a cache. Only then may a damaged file be set aside, or a power cut lose writes."""


NOTIFICATION_TABLES = """
CREATE TABLE notices (
    number INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT NOT NULL, key TEXT, only_for TEXT,
    event TEXT NOT NULL, time REAL NOT NULL, record TEXT NOT NULL, UNIQUE (cluster, key)
);
CREATE TABLE notice_marks (
    cluster TEXT NOT NULL, name TEXT NOT NULL, value REAL NOT NULL, PRIMARY KEY (cluster, name)
);
"""

_HISTORY_TABLES = f"""
CREATE TABLE clusters (
    number INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE, polled_at REAL, coverage TEXT,
    clock_ahead REAL NOT NULL DEFAULT 0
);
CREATE TABLE jobs (
    cluster INTEGER NOT NULL, family TEXT NOT NULL, id TEXT NOT NULL,
    ended_at INTEGER NOT NULL, seen_at REAL NOT NULL, record TEXT NOT NULL
);
CREATE INDEX jobs_by_id ON jobs (cluster, id);
CREATE INDEX jobs_by_end ON jobs (cluster, ended_at);
CREATE INDEX jobs_by_family ON jobs (cluster, family) WHERE family != id;
CREATE TABLE arrays (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (cluster, id)
);
CREATE TABLE picked_logs (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, submit INTEGER NOT NULL, is_stderr INTEGER NOT NULL,
    path BLOB NOT NULL, PRIMARY KEY (cluster, id, submit, is_stderr)
);
{NOTIFICATION_TABLES}
"""
_RUN_TABLES = """
CREATE TABLE runs (tag TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE parts (
    number INTEGER PRIMARY KEY, tag TEXT NOT NULL UNIQUE, run TEXT NOT NULL, job_id TEXT NOT NULL,
    due TEXT, unplaced TEXT, record TEXT NOT NULL
);
CREATE INDEX parts_by_run ON parts (run);
CREATE INDEX parts_by_job ON parts (job_id);
CREATE INDEX parts_due ON parts (due) WHERE due IS NOT NULL;
CREATE INDEX parts_unplaced ON parts (unplaced) WHERE unplaced IS NOT NULL;
CREATE TABLE submissions (tag TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE uploads (run TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE arrays (
    place TEXT NOT NULL, job_id TEXT NOT NULL, submit INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (place, job_id, submit)
);
"""
HISTORY = Format("history.sqlite3", 2, _HISTORY_TABLES, "Jobs", is_a_cache=True)
RUNS = Format("runs.sqlite3", 1, _RUN_TABLES, "Runs", is_a_cache=False)

_SIGNS_OF_ANOTHER_SCHEMA = (
    "no such ",
    "has no column",
    "were supplied",
    "already exists",
    "unsupported file",
)
_WAIT_FOR_A_WRITER = 3
_WAIT_TO_CLOSE = 1


class Damaged(Exception):
    """What was read is not what was written."""


class _TooNew(sqlite3.Error):
    def __init__(self) -> None:
        super().__init__("a newer slurmtui wrote it")


class Database:
    """One SQLite file. It is opened on first use, and never raises: what goes wrong is in `notes`."""

    def __init__(self, folder: Path | None, kind: Format = HISTORY) -> None:
        """With no folder, nothing is stored."""
        self.path = folder / kind.file_name if folder else None
        self._kind = kind
        self._migrated = False
        self.generation = 0
        """A count that rises when the file is replaced, which loses all that was written."""
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        # One thread puts the calls in order, and keeps SQLite's memory in one of malloc's arenas.
        self._thread = ThreadPoolExecutor(1, kind.file_name)
        self._closed = False
        self._damage_note = self._error_note = self._migration_note = ""

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for note in (self._damage_note, self._error_note or self._migration_note) if note)

    async def read(self, work: Callable[[sqlite3.Connection], Result]) -> Result | None:
        """Runs `work` in one transaction, in a thread. Returns None if that failed."""
        return await self._in_thread(self._attempt, self.path, work, False) if self.path else None

    async def write(self, work: Callable[[sqlite3.Connection], Result]) -> Result | None:
        return await self._in_thread(self._attempt, self.path, work, True) if self.path else None

    async def _in_thread(self, function: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def close(self) -> None:
        def close() -> None:
            self._closed = True
            self._disconnect()

        if self._connection:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._in_thread(close), _WAIT_TO_CLOSE)

    def _attempt(
        self, path: Path, work: Callable[[sqlite3.Connection], Result], writing: bool
    ) -> Result | None:
        if self._closed:
            return None
        self._migrate(path.parent, writing)
        try:
            try:
                if writing or self._kind.is_a_cache or self._connection or path.exists():
                    return self._transact(path, work, writing)
            except (sqlite3.Error, Damaged, UnicodeDecodeError) as error:
                if not (means_damage(error) and self._kind.is_a_cache):
                    raise
                self._set_aside(path)
                self._migrate(path.parent, True)
                return self._transact(path, work, writing)
        except _TooNew:
            self._closed = True
            self._disconnect()
            self._error_note = f"{self._kind.holds} are not remembered: a newer slurmtui wrote {path}"
        except (sqlite3.Error, OSError, Damaged, UnicodeDecodeError, OverflowError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            self._error_note = f"{self._kind.holds} are not being remembered: {why} ({path})"
            if means_damage(error) and not self._kind.is_a_cache:
                self._error_note += ". Restore it from a backup, or move it away to start again"
        return None

    def _migrate(self, folder: Path, writing: bool) -> None:
        """Runs the migrations once. One that failed is tried again before each write."""
        if self._migrated and not (writing and self._migration_note):
            return
        from slurmtui.store.migrations import migrate

        why, self._migrated = migrate(folder), True
        self._migration_note = (
            f"What an earlier slurmtui stored in {folder} is not fully migrated yet: {why}" if why else ""
        )

    def _transact(self, path: Path, work: Callable[[sqlite3.Connection], Result], writing: bool) -> Result:
        # Another process may have set the file aside, or the user deleted it.
        if self._connection and _inode_of(path) != self._inode:
            self._disconnect()
            self.generation += 1
        connection = self._connection or self._connect(path)
        changes = connection.total_changes
        with connection:
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            if _version(connection, self._kind) < self._kind.version and writing:
                raise sqlite3.OperationalError("it could not be migrated")
            result = work(connection)
        if connection.total_changes > changes:
            self._error_note = ""
        return result

    def _connect(self, path: Path) -> sqlite3.Connection:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with exclusive_lock(path.parent):
            create_private(path)
            self._inode = _inode_of(path)
            self._connection = connect(path, self._kind)
        return self._connection

    def _set_aside(self, path: Path) -> None:
        try:
            with exclusive_lock(path.parent):
                if _inode_of(path) == self._inode:
                    aside = _free_name(path)
                    for suffix in ("-journal", ""):
                        with suppress(FileNotFoundError):
                            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
                    self._damage_note = f"The job cache was damaged, and was moved to {aside}"
        finally:
            self._disconnect()
            self.generation += 1

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sqlite3.Error):
                connection.close()


def create_private(path: Path) -> None:
    """Creates the file with mode 600, unless it exists. SQLite gives its journal the same mode."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def connect(path: Path, kind: Format) -> sqlite3.Connection:
    """Opens the file, and gives an empty one its tables. So hold the folder's `exclusive_lock`."""
    connection = sqlite3.connect(
        path, timeout=_WAIT_FOR_A_WRITER, isolation_level=None, check_same_thread=False
    )
    connection.text_factory = bytes
    try:
        # Not WAL, which corrupts a home folder that login nodes share, and needs free space to read.
        connection.execute(f"PRAGMA synchronous = {'NORMAL' if kind.is_a_cache else 'FULL'}")
        if _version(connection, kind) == 0:
            connection.executescript(
                f"BEGIN IMMEDIATE; {kind.tables} PRAGMA user_version = {kind.version}; COMMIT;"
            )
    except Exception:
        connection.close()
        raise
    return connection


def _version(connection: sqlite3.Connection, kind: Format) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > kind.version:
        raise _TooNew
    return version


def means_damage(error: Exception) -> bool:
    name: str = getattr(error, "sqlite_errorname", "")
    return (
        # Python cannot decode SQLite's error message when that quotes a damaged schema.
        isinstance(error, Damaged | UnicodeDecodeError)
        or name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_CONSTRAINT"))
        or any(sign in str(error) for sign in _SIGNS_OF_ANOTHER_SCHEMA)
    )


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _free_name(path: Path) -> Path:
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    while aside.exists():
        aside = aside.with_name(f"{aside.name}+")
    return aside


@contextmanager
def exclusive_lock(folder: Path) -> Iterator[None]:
    """Locks the folder. SQLite's own locks cover neither creating its file nor renaming it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        lock_file(descriptor, wait=True)
        yield
    finally:
        os.close(descriptor)
