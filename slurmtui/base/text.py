"""Text: decoding it, making remote text safe to show, and suggesting a name for a mistyped one.

Names and paths are bytes on a cluster. They are held as strings with surrogate escapes, so that they go back
unchanged, and pass through `printable` on the way to any screen.
"""

import codecs
import re
from collections.abc import Iterable
from difflib import get_close_matches

# Controls, undecodable bytes, line separators, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}

# What Notepad calls Unicode, and what PowerShell's `>` writes. A config may be in it.
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """Returns the text as one line that is safe for a terminal, with unprintable characters escaped."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_escape, text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.rstrip("\r").expandtabs()) for line in text.split("\n"))


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return _SHORT_ESCAPES.get(match[0]) or (f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}")


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun: `1 job`, `1,200 jobs`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(lines: list[str], limit: int, total: int | None = None) -> list[str]:
    """Returns up to `limit` lines, and then one that says how many more there are."""
    more = (len(lines) if total is None else total) - limit
    return [*lines[:limit], f"and {more:,} more"] if more > 0 else lines


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for a mistyped word: the closest choice, or else all of them."""
    choices = list(choices)
    if match := closest(word, choices):
        return f'Did you mean "{match}"?'
    return f"Choose from: {', '.join(choices)}."


def encoding_of(data: bytes) -> str:
    """Returns "utf-8", unless the data starts with a byte-order mark of UTF-16."""
    return _UTF16.get(data[:2], "utf-8")


def decode_file(data: bytes, errors: str = "strict", *, whole: bool = True) -> str:
    """Returns the text without its byte-order mark. Unless it is `whole`, it may end within a character."""
    return codecs.getincrementaldecoder(encoding_of(data))(errors).decode(data, whole).removeprefix("\ufeff")
