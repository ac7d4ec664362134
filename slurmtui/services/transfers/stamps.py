"""Stamps, which tell whether a copied file or its source has changed since the copy was made."""

import math

from slurmtui.model.files import FileEntry, FileKind


def stamp_of(entry: FileEntry) -> str:
    if entry.link_target is not None:
        return f"-> {entry.link_target}"
    is_executable = "x" if entry.mode & 0o100 else "-"
    return f"{entry.size} {entry.modified!r} {is_executable} {entry.mode:o} {entry.changed!r}"


def is_outdated(copy: FileEntry, stamp: str, source: FileEntry) -> bool:
    """Whether the source is plainly not as it was when the copy got this stamp, or has been closed since."""
    # One from an earlier release ends after the executable bit.
    then, now = stamp.split(), stamp_of(source).split()
    if source.link_target is not None or then[:3] != now[:3]:
        return stamp != stamp_of(source)
    return then[3:4] != now[3:4] and bool(copy.mode & ~source.mode & 0o077)


def bears(entry: FileEntry, stamp: str) -> bool:
    """Whether the entry is as it was when it was written from a source with this stamp."""
    if entry.link_target is not None or stamp.startswith("->"):
        return stamp == stamp_of(entry)
    if entry.kind is not FileKind.FILE or not stamp.startswith(f"{entry.size} "):
        return False
    given = float(stamp.split()[1])
    # SFTP and some disks keep whole seconds, and FAT only even ones.
    rounded = (math.floor(given), given // 2 * 2, -(-given // 2) * 2)
    return abs(entry.modified - given) < 1e-5 or entry.modified in rounded
