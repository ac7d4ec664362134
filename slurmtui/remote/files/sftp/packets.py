"""Encodes SFTP requests, and decodes replies."""

import stat
import struct
from enum import IntEnum

from msgspec import Struct

HELLO = struct.pack(">IBI", 5, 1, 3)
FOR_READING = struct.pack(">II", 1, 0)
"""The rest of an OPEN request: its flags, and no attributes."""

OK = 0
END_OF_FILE = 1
NO_SUCH_FILE = 2
PERMISSION_DENIED = 3
FAILURE = 4
UNSUPPORTED = 8

# Servers word their messages as they like, but agree on the codes.
_REASONS = {NO_SUCH_FILE: "No such file or directory", PERMISSION_DENIED: "Permission denied"}
_LONGEST_PACKET = 4 << 20
_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES, _HAS_EXTENSIONS = 1, 2, 4, 8, 1 << 31


class RequestType(IntEnum):
    """The SSH_FXP_* numbers of the requests."""

    OPEN = 3
    CLOSE = 4
    READ = 5
    WRITE = 6
    LSTAT = 7
    FSTAT = 8
    SETSTAT = 9
    FSETSTAT = 10
    OPENDIR = 11
    READDIR = 12
    REMOVE = 13
    MKDIR = 14
    REALPATH = 16
    STAT = 17
    RENAME = 18
    READLINK = 19
    SYMLINK = 20
    EXTENDED = 200


class _Reply(IntEnum):
    VERSION = 2
    STATUS = 101
    HANDLE = 102
    DATA = 103
    NAME = 104
    ATTRS = 105


class MalformedPacket(Exception):
    """What arrived is not SFTP."""


class Status(Struct, frozen=True):
    """An SSH_FXP_STATUS reply."""

    code: int
    reason: str


class Attributes(Struct, frozen=True, gc=False):
    """The file attributes of a reply that slurmtui uses."""

    size: int
    mode: int
    modified: int


Names = list[tuple[bytes, Attributes]]
Reply = Status | Attributes | Names | bytes


def pack_request(kind: RequestType, number: int, path_or_handle: bytes, rest: bytes = b"") -> bytes:
    size = len(path_or_handle)
    return struct.pack(">IBII", 9 + size + len(rest), kind, number, size) + path_or_handle + rest


def pack_range(offset: int, length: int) -> bytes:
    return struct.pack(">QI", offset, length)


def pack_string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def pack_attributes(
    *, size: int | None = None, mode: int | None = None, modified: float | None = None
) -> bytes:
    flags, fields = 0, b""
    if size is not None:
        flags, fields = flags | _HAS_SIZE, fields + size.to_bytes(8)
    if mode is not None:
        flags, fields = flags | _HAS_MODE, fields + mode.to_bytes(4)
    if modified is not None:
        flags, fields = flags | _HAS_TIMES, fields + 2 * min(max(0, int(modified)), 0xFFFFFFFF).to_bytes(4)
    return flags.to_bytes(4) + fields


def for_writing(mode: int | None) -> bytes:
    """Returns the rest of an OPEN request for writing. With a mode, it creates the file if need be."""
    write, create = 2, 8
    return (write if mode is None else write | create).to_bytes(4) + pack_attributes(mode=mode)


def take_packet(buffer: bytearray) -> bytes | None:
    """Removes and returns the first packet of `buffer`, or returns None if it is not all there."""
    if len(buffer) < 4:
        return None
    # Four bytes of text make a far greater length, so text is never waited on.
    if (end := 4 + int.from_bytes(buffer[:4])) > _LONGEST_PACKET:
        raise MalformedPacket
    if len(buffer) < end:
        return None
    packet = bytes(buffer[4:end])
    del buffer[:end]
    return packet


def check_greeting(packet: bytes) -> None:
    fields = _Fields(packet)
    if (fields.number(1), fields.number()) != (_Reply.VERSION, 3):
        raise MalformedPacket


def parse_reply(packet: bytes) -> tuple[int, Reply]:
    """Returns the number of the request that the packet answers, and the reply."""
    fields = _Fields(packet)
    kind, number = fields.number(1), fields.number()
    match kind:
        case _Reply.STATUS:
            code = fields.number()
            message = fields.string().decode(errors="replace") if fields.left else ""
            return number, Status(code, _REASONS.get(code) or message or f"SFTP error {code}")
        case _Reply.HANDLE | _Reply.DATA:
            return number, fields.string()
        case _Reply.ATTRS:
            return number, fields.attributes()
        case _Reply.NAME:
            return number, [fields.name() for _ in range(fields.number())]
    raise MalformedPacket


class _Fields:
    def __init__(self, packet: bytes) -> None:
        self._packet = packet
        self._position = 0

    @property
    def left(self) -> int:
        return len(self._packet) - self._position

    def number(self, width: int = 4) -> int:
        return int.from_bytes(self._take(width))

    def string(self) -> bytes:
        return self._take(self.number())

    def name(self) -> tuple[bytes, Attributes]:
        name, _as_ls_shows_it = self.string(), self.string()
        return name, self.attributes()

    def attributes(self) -> Attributes:
        flags = self.number()
        size = self.number(8) if flags & _HAS_SIZE else 0
        if flags & _HAS_OWNER:
            self._take(8)
        mode = self.number() if flags & _HAS_MODE else stat.S_IFREG | 0o644
        _accessed, modified = (self.number(), self.number()) if flags & _HAS_TIMES else (0, 0)
        for _ in range(2 * self.number() if flags & _HAS_EXTENSIONS else 0):
            self.string()
        return Attributes(size, mode, modified)

    def _take(self, count: int) -> bytes:
        if count > self.left:
            raise MalformedPacket
        self._position += count
        return self._packet[self._position - count : self._position]
