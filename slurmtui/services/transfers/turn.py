"""How much a transfer asks for at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from slurmtui.model.files import FileEntry
from slurmtui.timings import timings

SMALL_FILE = 4 << 20
"""Up to this size, files go many at a time and in one piece."""

_BATCH_BYTES = 16 << 20
_BATCH_FILES = 4000
_BATCH_FOLDERS = 200
_SMALLEST = 256 << 10
_FASTEST_GROWTH = 8


class Turn:
    """What the link carries in a second or two. Where a server allows one session, polls run in between."""

    def __init__(self, size: int = 4 << 20) -> None:
        self.size = size

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        # The time of a small piece is mostly the round trip.
        if size >= self.size // 2:
            fitting = size * timings().transfer_turn / max(time.monotonic() - began, 1e-3)
            self.size = max(_SMALLEST, int(min(fitting, self.size * _FASTEST_GROWTH)))


def batches(entries: list[FileEntry], turn: Turn) -> Iterator[list[FileEntry]]:
    batch: list[FileEntry] = []
    size, folders = 0, set()
    for entry in entries:
        batch.append(entry)
        size += entry.size
        folders.add(entry.name.rpartition("/")[0])
        if (
            size >= min(turn.size, _BATCH_BYTES)
            or len(batch) >= _BATCH_FILES
            or len(folders) >= _BATCH_FOLDERS
        ):
            yield batch
            batch, size, folders = [], 0, set()
    if batch:
        yield batch
