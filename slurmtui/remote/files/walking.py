"""A whole tree, from a way to list one folder."""

import posixpath
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from slurmtui.model.files import FileEntry, FileKind, Tree
from slurmtui.remote.files.concurrency import map_concurrently


async def walk_tree(
    top: str,
    list_folder: Callable[[str], Awaitable[list[FileEntry]]],
    unreadable: type[Exception],
    width: int,
) -> Tree:
    """A folder comes before what it holds. Below `top`, an `unreadable` error costs that folder alone."""
    tree = Tree([], [])

    async def list_below(folder: FileEntry) -> list[FileEntry]:
        path = posixpath.join(top, folder.name)
        try:
            entries = await list_folder(path)
        except unreadable as error:
            tree.problems.append(f"'{path}': {error.strerror if isinstance(error, OSError) else error}")
            return []
        return [replace(entry, name=f"{folder.name}/{entry.name}") for entry in entries]

    level = await list_folder(top)
    while level:
        tree.entries.extend(level)
        folders = [entry for entry in level if entry.kind is FileKind.FOLDER and entry.link_target is None]
        listings = await map_concurrently(list_below, folders, width)
        level = [entry for listing in listings for entry in listing]
    return tree
