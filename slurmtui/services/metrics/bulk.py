"""Reads many jobs' metrics in a few round trips, by fetching their small files together."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from slurmtui.errors import SlurmtuiError
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.remote.files.access import Files, map_concurrently
from slurmtui.services.logs.locate import look_ahead
from slurmtui.services.logs.reader import PIECE_BYTES
from slurmtui.services.metrics.reader import MetricsReader, Prefetched
from slurmtui.services.transfers.scan import ChunkSizer, batches

_WORTH_FETCHING_TOGETHER = 4
# So that what is known of a file is still fresh when it is read.
_JOBS_AT_ONCE = 500


async def catch_up_all(readers: Sequence[MetricsReader], changed: Callable[[], None], width: int) -> None:
    """Brings the readers of one cluster up to date, `width` at a time.

    A reader whose file is large, elsewhere, or not fetched cleanly goes on to read it by itself.
    """
    for start in range(0, len(readers), _JOBS_AT_ONCE):
        await _catch_up_together(readers[start : start + _JOBS_AT_ONCE], changed, width)


async def _catch_up_together(
    readers: Sequence[MetricsReader], changed: Callable[[], None], width: int
) -> None:
    cluster = readers[0].cluster
    likely: list[list[str]] = [[] for _ in readers]
    # Each reader then meets the failure itself, and keeps it as its problem.
    with suppress(SlurmtuiError):
        likely = await map_concurrently(MetricsReader.likely_paths, readers, width)
    paths = [path for own in likely for path in own]
    entries = await look_ahead(cluster, paths) if sum(map(bool, likely)) >= _WORTH_FETCHING_TOGETHER else {}
    small = {
        path: replace(entry, name=path)
        for path, entry in entries.items()
        if entry and entry.kind is FileKind.FILE and entry.size <= PIECE_BYTES
    }
    waiting = {
        reader: next(filter(small.get, own), None) for reader, own in zip(readers, likely, strict=True)
    }
    for batch in batches([small[path] for path in dict.fromkeys(waiting.values()) if path], ChunkSizer()):
        contents = await _contents(cluster.files, batch)
        fetched = Prefetched(entries, contents)
        ready = [reader for reader, path in waiting.items() if path in contents]
        await map_concurrently(
            partial(MetricsReader.catch_up, changed=changed, fetched=fetched), ready, width
        )
        for reader in ready:
            del waiting[reader]
    await map_concurrently(partial(MetricsReader.catch_up, changed=changed), list(waiting), width)


async def _contents(files: Files, entries: Sequence[FileEntry]) -> Mapping[str, bytes]:
    """Returns by path the contents of the files that still have the size in their entry."""
    top = posixpath.commonprefix([entry.name for entry in entries]).rpartition("/")[0]
    by_name = {entry.name[len(top) :].lstrip("/"): entry for entry in entries}
    read: dict[str, bytes] = {}
    with suppress(SlurmtuiError):
        read = await files.read_many(top or "/", list(by_name))
    return {
        entry.name: read[name]
        for name, entry in by_name.items()
        if name in read and len(read[name]) == entry.size
    }
