"""A download or an upload: the request, its progress and its result."""

import time
from collections import deque
from pathlib import PurePath
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from slurmtui.base.text import counted
from slurmtui.base.units import format_size

_RATE_SECONDS = 5
_SAMPLE_EVERY = 0.25

TRANSFER_VERSION = 1


class TransferReport(Struct, kw_only=True):
    """A transfer's progress and result. It is filled in as it goes, so it can be shown at any moment."""

    destination: PurePath
    """A `Path` for a download; for an upload, a folder on the cluster."""
    upload: bool = False
    total_bytes: int = 0
    """The size of the files that have to be copied."""
    copied_bytes: int = 0
    """The bytes that this run moved."""
    resumed_bytes: int = 0
    """The bytes that an earlier run had moved."""
    copied: int = 0
    unchanged: int = 0
    kept: list[PurePath] = []
    """Files at the destination that differ from their source, and were left as they were."""
    problems: list[str] = []
    """Data that was left behind."""
    notes: list[str] = []
    has_skipped: bool = False
    """Whether a report that was merged into this one left out a symlink, a socket or a file's end."""
    started_files: set[str] = set()
    """The names that it, or a try before the connection dropped, set out to copy. Cleared at the end."""
    _moved: int = 0
    """The bytes moved. Unlike `copied_bytes` it never falls."""
    _samples: deque[tuple[float, int]] = field(default_factory=deque)

    def advance(self, count: int) -> None:
        """Counts bytes as moved. Call it with 0 to start the clock."""
        now = time.monotonic()
        self.copied_bytes += count
        self._moved += count
        if not self._samples or now - self._samples[-1][0] >= _SAMPLE_EVERY:
            self._samples.append((now, self._moved))
            while len(self._samples) > 2 and now - self._samples[1][0] >= _RATE_SECONDS:
                self._samples.popleft()

    def add(self, other: "TransferReport") -> None:
        """Adds the files and bytes that another transfer has moved."""
        self.copied += other.copied
        self.copied_bytes += other.done_bytes
        self.total_bytes += other.done_bytes

    def merge_problems(self, other: "TransferReport") -> None:
        """Adds another transfer's problems, kept files and notes."""
        self.problems += other.problems
        self.kept += other.kept
        self.notes += other.notes
        self.has_skipped |= bool(other.notes)

    @property
    def done_bytes(self) -> int:
        return self.copied_bytes + self.resumed_bytes

    @property
    def rate(self) -> float | None:
        """Bytes a second over the last few seconds. It falls while the transfer stalls."""
        if not self._samples or not self._moved:
            return None
        then, moved = self._samples[0]
        seconds = time.monotonic() - then
        return (self._moved - moved) / seconds if seconds >= _SAMPLE_EVERY else None

    @property
    def seconds_left(self) -> float | None:
        rate = self.rate
        return max(0, self.total_bytes - self.done_bytes) / rate if rate else None

    @property
    def complete(self) -> bool:
        return not self.kept and not self.problems

    @property
    def summary(self) -> str:
        verb, side = ("uploaded", "remote") if self.upload else ("downloaded", "local")
        resumed = f", {format_size(self.resumed_bytes)} of it resumed" if self.resumed_bytes else ""
        parts = [f"{counted(self.copied, 'file')} {verb} ({format_size(self.done_bytes)}{resumed})"]
        if self.unchanged:
            parts.append(f"{self.unchanged:,} already up to date")
        if self.kept:
            parts.append(f"{counted(len(self.kept), f'{side} file')} kept")
        if self.problems:
            parts.append(f"{len(self.problems):,} failed")
        return ", ".join(parts)


class TransferRequest(Struct, frozen=True, kw_only=True):
    """A transfer as it was asked for, which is all that is needed to resume it."""

    version: int = TRANSFER_VERSION
    direction: Literal["download", "upload"]
    cluster: str
    identity: str = ""
    """The hash of where the cluster's config pointed, since its name can change or go to another."""
    sources: Annotated[tuple[str, ...], Meta(min_length=1)]
    destination: str
    after_job: str | None = None
    """The job whose end it waits for. Its sources are then patterns, which start at `workdir`."""
    workdir: str | None = None
    skips_ignored: bool = False
    """Whether an upload leaves `.git`, and what git ignores, out of its folders."""
