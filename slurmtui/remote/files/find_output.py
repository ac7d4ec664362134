"""Entries as GNU find prints them."""

from slurmtui.base.text import decode
from slurmtui.model.files import FileEntry, FileKind

ENTRY_FORMAT = r"%y%Y %s %T@ %m %C@\0%l\0%P\0"
_KINDS = {"f": FileKind.FILE, "d": FileKind.FOLDER, "N": FileKind.BROKEN_LINK, "L": FileKind.BROKEN_LINK}


def parse_entries(output: bytes) -> list[FileEntry]:
    fields = decode(output).split("\0")
    entries = []
    for facts, target, name in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        types, size, modified, mode, changed = facts.split()
        kind = _KINDS.get(types[1], FileKind.OTHER)
        link_target = target if types[0] == "l" else None
        name = name.removeprefix("./")
        entries.append(
            FileEntry(name, kind, int(size), float(modified), int(mode, 8), link_target, float(changed))
        )
    return entries
