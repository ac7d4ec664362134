"""Splits a log's bytes into text and the few controls that draw it. All others are dropped."""

import codecs
import re
from collections.abc import Iterator

from slurmtui.base.text import encode

# Bounded, so that one stray escape cannot swallow a log. A string sequence also ends with its line.
_CSI_BODY = r"[0-?]{0,64}[ -/]{0,4}"
_STRING_BODY = r"[\]PX^_][^\x07\x1b\n]{0,4096}"
# Controls, and the marks that break or reorder the line around them.
_NOT_TEXT = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_TOKEN = re.compile(
    rf"(?P<text>[^{_NOT_TEXT}]+)|(?P<control>[\n\r\t\b])|(?P<drawing>\x1b\[[0-9;:]{{0,64}}[mABGK])"
    rf"|(?P<unfinished>\x1b(?:\[{_CSI_BODY}|{_STRING_BODY}|[ -/]{{0,4}})\Z)"
    rf"|\x1b\[{_CSI_BODY}[@-~]|\x1b{_STRING_BODY}\x07?|\x1b[ -/]{{0,4}}[0-~]|\x00+|.",
    re.DOTALL,
)
_INVALID_BYTE = re.compile("[\udc80-\udcff]")


class Tokenizer:
    """What comes out does not depend on where the bytes were split."""

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        """In the file, just after the last token."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held_back = ""

    def feed(self, data: bytes) -> Iterator[str]:
        """Runs of text, `\\n` `\\r` `\\t` `\\b`, and the escapes for colour, cursor and erase.

        An invalid byte is still a surrogate, so that text can be measured in bytes. `mended` replaces it.
        """
        text, self._held_back = self._held_back + self._decoder.decode(data), ""
        for match in _TOKEN.finditer(text):
            token, kind = match[0], match.lastgroup
            if kind == "unfinished":
                self._held_back = token
                continue
            self.offset += len(token) if token.isascii() else len(encode(token))
            if kind:
                yield token


def mended(text: str) -> str:
    return text if text.isascii() else _INVALID_BYTE.sub("\ufffd", text)
