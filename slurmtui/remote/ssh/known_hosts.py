"""The known_hosts file format. Unlike asyncssh's reader, this keeps each entry's file and line."""

import base64
import hmac
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from slurmtui.base.text import decode, encode
from slurmtui.remote.ssh.public_key import format_key, parse_key, parse_revoked_key

AUTHORITY = "@cert-authority"
REVOKED = "@revoked"

_LINE = re.compile(rf"\s*(?:({AUTHORITY}|{REVOKED})\s+)?([^\s#@]\S*)\s+(.*)")
_HASHED = "|1|"


class Entry(Struct, frozen=True):
    marker: str | None
    key: bytes
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


def entry_name(hostname: str, port: int) -> str:
    return hostname.lower() if port == 22 else f"[{hostname.lower()}]:{port}"


def read_entries(files: Iterable[str], name: str) -> list[Entry]:
    """What the files say about this name. Unreadable files and malformed lines say nothing."""
    entries: list[Entry] = []
    for file in files:
        try:
            text = decode(Path(file).read_bytes())
        except OSError:
            continue
        entries += parse_entries(text, file, name)
    return entries


def parse_entries(text: str, file: str, name: str) -> Iterator[Entry]:
    for number, line in enumerate(text.split("\n"), 1):
        match = _LINE.match(line)
        if not (match and _names_host(match[2], name)):
            continue
        if key := (parse_revoked_key if match[1] == REVOKED else parse_key)(match[3]):
            yield Entry(match[1], key, file, number)


def append_entry(file: str, name: str, key: bytes, *, hashed: bool) -> None:
    path = Path(file)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    line = f"{_hash(name, os.urandom(20)) if hashed else name} {format_key(key)}\n"
    is_unfinished = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("ab") as stream:
        stream.write(encode("\n" + line if is_unfinished else line))


def matches_pattern(pattern: str, name: str) -> bool:
    # Not fnmatch, to which the brackets of [host]:port are a set of characters.
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None


def _names_host(field: str, name: str) -> bool:
    if field.startswith(_HASHED):
        try:
            return field == _hash(name, base64.b64decode(field.split("|")[2]))
        except ValueError:
            return False
    matching = [word for word in field.lower().split(",") if matches_pattern(word.removeprefix("!"), name)]
    return bool(matching) and not any(word.startswith("!") for word in matching)


def _hash(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, encode(name), "sha1")
    return f"{_HASHED}{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
