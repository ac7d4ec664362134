"""The globs of a job file, which find each local file once whatever links there are."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path


def matching(pattern: str, folder: Path) -> Iterator[Path]:
    """`**` enters no link to a folder, and a wildcard matches no leading dot."""
    *above, last = Path(os.path.expanduser(pattern)).parts or (".",)
    if last == "**":
        above, last = [*above, last], "*"
    folders = [folder]
    for part in above:
        found = (
            each
            for start in folders
            for each in (_with_all_below(start) if part == "**" else _in(start, part))
        )
        by_real_path: dict[str, Path] = {}
        for each in sorted(filter(os.path.isdir, found), key=lambda path: (_links_in(path), path)):
            by_real_path.setdefault(os.path.realpath(each), each)
        folders = list(by_real_path.values())
    matches = (each for start in folders for each in _in(start, last))
    return filter(os.path.isdir, matches) if pattern.endswith("/") else matches


def _in(folder: Path, part: str) -> list[Path]:
    """A link to a folder is left out if that folder matches too."""
    paths = [folder / name for name in sorted(glob.iglob(part, root_dir=folder))]
    aliases = {path for path in paths if os.path.islink(path) and os.path.isdir(path)}
    seen = {os.path.realpath(path) for path in paths if path not in aliases} if aliases else set()
    return [path for path in paths if path not in aliases or os.path.realpath(path) not in seen]


def _with_all_below(top: Path) -> Iterator[Path]:
    for folder, below, _ in os.walk(top):
        below[:] = [name for name in below if not name.startswith(".")]
        yield Path(folder)


def _links_in(path: Path) -> int:
    return sum(map(os.path.islink, (path, *path.parents)))
