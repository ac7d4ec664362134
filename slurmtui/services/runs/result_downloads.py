"""Turns the results to pull into downloads, with one for all the files that lie alike in tasks' folders."""

import asyncio
import os
import posixpath
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from slurmtui.model.files import FileEntry, FileKind
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import Entries, look_ahead
from slurmtui.services.runs.result_sources import Group
from slurmtui.services.transfers.download import Download, SparseDownload
from slurmtui.services.transfers.scan import mark_recent

_WORTH_JOINING = 4


async def downloads_for(
    cluster: Cluster, root: Path, groups: Mapping[Group, Sequence[str]], *, overwrite: bool
) -> list[tuple[Group, Download]]:
    """Returns the downloads that bring each group's sources to its folder, which is in `root`."""
    left, joined = dict(groups), list[tuple[Group, Download]]()
    for (origin, common), names in (await asyncio.to_thread(_alike, root, groups)).items():
        if len(names) < _WORTH_JOINING:
            continue
        began = time.time()
        found = await look_ahead(cluster, [f"{origin}/{name}" for own in names.values() for name in own])
        entries: dict[str, FileEntry] = {}
        for group, own in names.items():
            if own_entries := _entries(origin, own, found):
                entries |= own_entries
                del left[group]
        if entries:
            listed = mark_recent(list(entries.values()), began)
            joined.append((common, SparseDownload(cluster, origin, listed, root, overwrite=overwrite)))
    return joined + [
        (group, Download(cluster, sources, group.folder, overwrite=overwrite))
        for group, sources in left.items()
    ]


def _alike(
    root: Path, groups: Mapping[Group, Sequence[str]]
) -> dict[tuple[str, Group], dict[Group, dict[str, FileKind]]]:
    """Returns the groups by the remote folder that `root` stands for, and by what else they share.

    Each has the names of its folders and then its files, with the kind that each must be. It reads the disk.
    """
    alike: dict[tuple[str, Group], dict[Group, dict[str, FileKind]]] = defaultdict(dict)
    real_root = os.path.realpath(root)
    for group, sources in groups.items():
        below = group.folder.relative_to(root)
        folder, *others = {posixpath.dirname(source) for source in sources}
        # A download follows a local symlink only if that is its destination.
        is_direct = os.path.realpath(group.folder) == os.path.join(real_root, below)
        origin = folder.removesuffix(f"/{below}")
        if below.parts and is_direct and not others and origin not in ("", folder):
            folders = map(str, [*reversed(below.parents[:-1]), below])
            files = (f"{below}/{posixpath.basename(source)}" for source in sources)
            kinds = dict.fromkeys(folders, FileKind.FOLDER) | dict.fromkeys(files, FileKind.FILE)
            alike[origin, group._replace(folder=root)][group] = kinds
    return alike


def _entries(origin: str, kinds: Mapping[str, FileKind], found: Entries) -> dict[str, FileEntry]:
    """Returns the entries of these names, or none if one is missing or of another kind."""
    entries = {
        name: replace(entry, name=name)
        for name, kind in kinds.items()
        if (entry := found.get(f"{origin}/{name}")) and entry.kind is kind
    }
    return entries if len(entries) == len(kinds) else {}
