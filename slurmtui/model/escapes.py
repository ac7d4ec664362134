"""Splits a log's bytes into text and the few controls that draw it. All others are dropped."""

import codecs
import re
from collections.abc import Iterator

# Bounded, so that one stray escape cannot swallow a log. A string sequence also ends with its line.
_CSI_BODY = r"[0-?]{0,64}[ -/]{0,4}"
_STRING_BODY = r"[\]PX^_][^\x07\x1b\n]{0,4096}"
_TOKEN = re.compile(
    rf"(?P<text>[^\x00-\x1f\x7f-\x9f]+)|(?P<control>[\n\r\t\b])|(?P<drawing>\x1b\[[0-9;:]{{0,64}}[mAK])"
    rf"|(?P<unfinished>\x1b(?:\[{_CSI_BODY}|{_STRING_BODY}|[ -/]{{0,4}})\Z)"
    rf"|\x1b\[{_CSI_BODY}[@-~]|\x1b{_STRING_BODY}\x07?|\x1b[ -/]{{0,4}}[0-~]|.",
    re.DOTALL,
)


class Tokenizer:
    """What comes out does not depend on where the bytes were split."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held_back = ""

    def feed(self, data: bytes) -> Iterator[str]:
        """Runs of text, `\\n` `\\r` `\\t` `\\b`, and the escapes for colour, line up and erase."""
        text, self._held_back = self._held_back + self._decoder.decode(data), ""
        for match in _TOKEN.finditer(text):
            if match.lastgroup == "unfinished":
                self._held_back = match[0]
            elif match.lastgroup:
                yield match[0]
