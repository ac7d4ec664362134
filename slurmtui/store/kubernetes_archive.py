"""What this machine stores of a Kubernetes cluster: copies of logs, and the records of deleted Jobs.

All but `lock_log` blocks, so it belongs in a thread.
"""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from slurmtui.base.files import lock_file
from slurmtui.base.versioned_json import from_json, write_json
from slurmtui.config.paths import state_folder
from slurmtui.errors import ActionFailed
from slurmtui.model.job import Job
from slurmtui.model.spec import file_safe

VERSION = 1


class Deleted(Struct, frozen=True):
    """The records of a Kubernetes Job that was deleted."""

    jobs: list[Job]
    manifest: bytes
    """The Job's manifest, for a rerun."""


class Cursor(Struct, frozen=True):
    """How far one container has been read: the stamp of the last line, and how many lines had it."""

    stamp: str = ""
    count: int = 0
    is_whole: bool = False


class LogProgress(Struct):
    """How far a job's log has been copied."""

    size: int = 0
    """The size of the copy. Anything beyond it is left from a write that was cut short."""
    source: str = ""
    cursors: dict[str, Cursor] = {}


class Archive:
    """The folder for one host, context and namespace."""

    def __init__(self, host: str | None, context: str | None, namespace: str | None) -> None:
        identity = json.dumps([host, context, namespace]).encode()
        self._root = state_folder() / f"kubernetes-{VERSION}" / hashlib.sha256(identity).hexdigest()[:16]

    def log(self, name: str) -> Path:
        return self._root / "logs" / name

    def keep(self, name: str, uid: str, deleted: Deleted) -> None:
        with _writing_in(self._root / "deleted"):
            write_json(self._record(name, uid), deleted)
        self.forget(name, uid, "expiring")

    def keep_expiring(self, name: str, uid: str, jobs: list[Job]) -> None:
        """Stores the records of a Job that will delete itself, for as long as its end is not known."""
        if not any(job.active for job in jobs):
            self.forget(name, uid, "expiring")
            return
        with _writing_in(self._root / "expiring"):
            write_json(self._record(name, uid, "expiring"), Deleted(jobs, b""))

    def expiring(self, names: frozenset[str]) -> list[list[Job]]:
        return [record.jobs for record in self._read("expiring", 0, names)]

    def forget(self, name: str, uid: str, folder: str = "deleted") -> None:
        with suppress(OSError):
            self._record(name, uid, folder).unlink()

    def deleted(self, *, since: float = 0, names: frozenset[str] | None = None) -> list[Deleted]:
        """Returns the deleted Jobs, oldest first. A record that cannot be read is left out."""
        return self._read("deleted", since, names)

    def _read(self, folder: str, since: float, names: frozenset[str] | None) -> list[Deleted]:
        found = []
        for path in (self._root / folder).glob("*.json"):
            with suppress(OSError, ValueError):
                is_named = names is None or path.name.partition("_")[0] in names
                if is_named and (moment := path.stat().st_mtime) >= since:
                    found.append((moment, from_json(path.read_bytes(), Deleted)))
        return [record for _, record in sorted(found, key=lambda pair: pair[0]) if record.jobs]

    def _record(self, name: str, uid: str, folder: str = "deleted") -> Path:
        return self._root / folder / f"{file_safe(name)}_{file_safe(uid)}.json"


def log_name(job: Job) -> str:
    """Returns the relative path of a log's copy. It has the Job's uid, as a later Job can have its name."""
    return f"{file_safe(job.uid or '')[:8]}/{file_safe(job.id)}.log"


@asynccontextmanager
async def lock_log(copy: Path) -> AsyncIterator[None]:
    """Waits for the copy's lock, as the app and a command may follow one log at once."""

    def open_lock() -> BinaryIO:
        with _writing_in(copy.parent):
            return copy.with_suffix(".lock").open("ab")

    with await asyncio.to_thread(open_lock) as file:
        while True:
            try:
                lock_file(file)
                break
            except BlockingIOError:
                await asyncio.sleep(0.05)
        yield


def read_progress(copy: Path) -> LogProgress:
    with suppress(OSError, ValueError):
        progress = from_json(copy.with_suffix(".json").read_bytes(), LogProgress)
        if copy.stat().st_size >= progress.size:
            return progress
    return LogProgress()


def append_to_log(copy: Path, progress: LogProgress, parts: Sequence[bytes | str]) -> None:
    """Adds output to the copy, and each `str` as a remark of our own, then saves the progress."""
    with _writing_in(copy.parent), copy.open("a+b") as file:
        if file.tell() != progress.size:
            file.truncate(progress.size)
        for part in parts:
            if isinstance(part, str):
                file.seek(max(0, progress.size - 1))
                line_break = "" if file.read(1) in b"\n" else "\n"
                part = f"{line_break}[slurmtui: {part}]\n".encode()
            progress.size += file.write(part)
        file.flush()
        write_json(copy.with_suffix(".json"), progress)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        # Logs and manifests can hold what others must not read.
        for path in (folder.parent, folder):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ActionFailed(
            f"Cannot write in {folder}: {error.strerror}",
            hint="Free some space there, or fix its permissions.",
        ) from None
