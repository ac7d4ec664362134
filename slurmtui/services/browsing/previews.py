"""Reads as much of a file or folder as a preview shows."""

import asyncio

from slurmtui.base.text import printable
from slurmtui.model.files import FileEntry, FileKind, FolderOrder, by_name
from slurmtui.model.preview import Preview, preview_of, words
from slurmtui.services.cluster import Cluster

MOST_BYTES = 1 << 20
_BYTES_IN_A_LINE = 120
_FEWEST_BYTES = 4096
_MOST_ENTRIES = 500


async def read_preview(cluster: Cluster, path: str, entry: FileEntry, lines: int) -> tuple[Preview, bool]:
    """At least so many lines, within MOST_BYTES. Also returns whether that is all there is."""
    if entry.kind is FileKind.BROKEN_LINK:
        return words("A link that leads nowhere, to", entry.link_target or ""), True
    if entry.kind is FileKind.OTHER:
        return words("A socket, pipe or device, or a link that may not be followed."), True
    if entry.kind is FileKind.FOLDER:
        return await _of_folder(cluster, path), True
    data = b""
    wanted = min(MOST_BYTES, max(_FEWEST_BYTES, lines * _BYTES_IN_A_LINE))
    while True:
        piece = await cluster.files.read(path, len(data), wanted - len(data))
        data += piece.data
        if not data:
            return words("This file is empty."), True
        whole = len(data) >= piece.file_size or not piece.data
        preview = await asyncio.to_thread(preview_of, entry.name, data, whole=whole)
        if whole or not preview.is_text or len(preview.lines) > lines or wanted == MOST_BYTES:
            return preview, whole or not preview.is_text
        wanted = min(MOST_BYTES, wanted * 4)


async def _of_folder(cluster: Cluster, path: str) -> Preview:
    listed = await cluster.files.list(path, _MOST_ENTRIES)
    rows = FolderOrder().apply(by_name(listed[:_MOST_ENTRIES]), {})
    if not rows:
        return words("Only hidden files are in this folder." if listed else "This folder is empty.")
    heading = words(f"Some of {_MOST_ENTRIES} or more:").lines if len(listed) >= _MOST_ENTRIES else []
    heading += (
        [(printable(row.label), "accent" if row.kind is FileKind.FOLDER else "plain")] for row in rows
    )
    return Preview(heading, is_text=False)
