"""What `grep` and `find` do on a host, for files that can only be read and listed."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.remote.files.access import Files

# Small, since matching holds up the event loop.
_PIECE = 256 << 10
_LONGEST_MATCH = 4096
_MOST_FOLDERS_IN_A_LEVEL = 20


async def search_by_reading(files: Files, path: str, pattern: str, span: range, *, last: bool) -> int | None:
    compiled = re.compile(encode(pattern))
    starts = span[::_PIECE]
    for start in reversed(starts) if last else starts:
        data = (await files.read(path, start, min(_PIECE + _LONGEST_MATCH, span.stop - start))).data
        if found := [match.start() for match in compiled.finditer(data) if match.start() < _PIECE]:
            return start + found[-1 if last else 0]
    return None


async def find_by_listing(files: Files, folder: str, texts: Sequence[str], depth: int) -> list[FileEntry]:
    def is_named(path: str) -> bool:
        return any(text in path for text in texts)

    folders: list[str] = [""]
    level: list[FileEntry] = []
    for _ in range(depth):
        level = []
        for below in folders:
            with suppress(ActionFailed, NotFound):
                listed = await files.list(posixpath.join(folder, below))
                level += [
                    replace(entry, name=posixpath.join(below, entry.name))
                    for entry in listed
                    if entry.link_target is None and not entry.name.startswith(".")
                ]
        folders = [entry.name for entry in level if entry.kind is FileKind.FOLDER]
        folders.sort(key=lambda name: (not is_named(name), not re.search("(?i)log|out|slurm", name)))
        del folders[_MOST_FOLDERS_IN_A_LEVEL:]
    return [entry for entry in level if entry.kind is FileKind.FILE and is_named(entry.name)]
