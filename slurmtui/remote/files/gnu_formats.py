"""The formats of GNU tar's streams of plain files, and of GNU find's listings.

Python's tarfile is not used, as it takes longer for each file than the network does.
"""

from functools import lru_cache

from slurmtui.base.text import decode, encode
from slurmtui.model.files import FileEntry, FileKind

_BLOCK = 512
_PLAIN, _LONG_NAME, _EXTENDED = b"0", b"L", b"x"
END = bytes(2 * _BLOCK)

ENTRY_FORMAT = r"%y%Y %s %T@ %m %C@\0%l\0%P\0"
_KINDS = {"f": FileKind.FILE, "d": FileKind.FOLDER, "N": FileKind.BROKEN_LINK, "L": FileKind.BROKEN_LINK}


class Unpacker:
    """Unpacks a tar stream, only into memory: the caller looks up the names it asked for, and no others."""

    def __init__(self, budget: int) -> None:
        self.files: dict[str, bytes] = {}
        self._budget = budget
        self._buffer = bytearray()
        self._to_skip = 0
        self._long_name = b""

    async def take(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        start = self._to_skip
        with memoryview(buffer) as view:
            while (body := start + _BLOCK) <= len(buffer):
                header = bytes(view[start:body])
                size, kind = _number(header[124:136]), header[156:157]
                end = body + size + -size % _BLOCK
                # A file may have grown without bound since it was listed.
                if kind in (_PLAIN, _LONG_NAME) and size <= self._budget:
                    if end > len(buffer):
                        break
                    self._keep(header, bytes(view[body : body + size]))
                else:
                    self._long_name = b""
                start = end
        self._to_skip = max(0, start - len(buffer))
        del buffer[:start]

    def _keep(self, header: bytes, content: bytes) -> None:
        self._budget -= len(content)
        if header[156:157] == _LONG_NAME:
            self._long_name = content
        else:
            name = (self._long_name or header[:100]).partition(b"\0")[0]
            self.files[decode(name).removeprefix("./")] = content
            self._long_name = b""


def member(name: str, content: bytes, mode: int, modified: float) -> bytes:
    """Returns one file as a tar member. Only its pax header can hold any name and a fraction of a second."""
    records = _record(b"path", encode(name)) + _record(b"mtime", b"%.9f" % modified)
    return _entry(_EXTENDED, records, 0o644) + _entry(_PLAIN, content, mode)


def _record(key: bytes, value: bytes) -> bytes:
    rest = b" %s=%s\n" % (key, value)
    # The length counts its own digits.
    digits = len(str(len(rest) + len(str(len(rest)))))
    return b"%d%s" % (len(rest) + digits, rest)


def _entry(kind: bytes, content: bytes, mode: int) -> bytes:
    return _header(kind, len(content), mode) + content + bytes(-len(content) % _BLOCK)


@lru_cache(1024)
def _header(kind: bytes, size: int, mode: int) -> bytes:
    before = b"x".ljust(100, b"\0") + b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (mode, 0, 0, size, 0)
    after = kind + bytes(100) + b"ustar\x0000"
    header = b"%s%06o\0 %s" % (before, sum(before) + sum(b" " * 8) + sum(after), after)
    return header.ljust(_BLOCK, b"\0")


def _number(field: bytes) -> int:
    if field[0] & 0x80:
        return int.from_bytes(field[1:])
    try:
        return max(0, int(field.strip(b"\0 ") or b"0", 8))
    except ValueError:
        return 0


def parse_entries(output: bytes) -> list[FileEntry]:
    """Returns the entries that `find -printf ENTRY_FORMAT` printed."""
    fields = decode(output).split("\0")
    entries = []
    for attributes, target, name in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        types, size, modified, mode, changed = attributes.split()
        kind = _KINDS.get(types[1], FileKind.OTHER)
        link_target = target if types[0] == "l" else None
        name = name.removeprefix("./")
        entries.append(
            FileEntry(name, kind, int(size), float(modified), int(mode, 8), link_target, float(changed))
        )
    return entries
