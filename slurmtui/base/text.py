"""Text: decoding it, making remote text safe to show, and suggesting a name for a mistyped one."""

import codecs
import re
from collections.abc import Iterable
from difflib import get_close_matches

# Remote text stays text.
#
# Names and paths are bytes on a cluster. They are held as strings with surrogate escapes, so that
# they go back unchanged, and pass through `printable` on the way to any screen.

# Controls, undecodable bytes, line separators, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """One line that a terminal only draws, with everything else spelled out."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_spell_out, text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.rstrip("\r").expandtabs()) for line in text.split("\n"))


def _spell_out(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return _SHORT_ESCAPES.get(match[0]) or (f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(lines: list[str], limit: int, total: int | None = None) -> list[str]:
    more = (len(lines) if total is None else total) - limit
    return [*lines[:limit], f"and {more:,} more"] if more > 0 else lines


# The cure for a mistyped name.


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if match := closest(word, choices):
        return f'Did you mean "{match}"?'
    return f"Choose from: {', '.join(choices)}."


# Turns a file that a person saved into text.

# What Notepad calls Unicode, and what PowerShell's `>` writes. A config may be in it.
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def encoding_of(data: bytes) -> str:
    """Returns "utf-8", unless the data starts with a byte-order mark of UTF-16."""
    return _UTF16.get(data[:2], "utf-8")


def decode_file(data: bytes, errors: str = "strict", *, whole: bool = True) -> str:
    """Returns the text without its byte-order mark. Unless it is `whole`, it may end within a character."""
    return codecs.getincrementaldecoder(encoding_of(data))(errors).decode(data, whole).removeprefix("\ufeff")
