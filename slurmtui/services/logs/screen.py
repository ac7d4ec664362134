"""A small terminal emulator for logs: colours are applied, and progress bars overwritten in place."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeVar

from msgspec import Struct
from rich.cells import get_character_cell_size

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

Colour = int | tuple[int, int, int] | None
"""An index into the terminal's 256 colours, an RGB triple, or None for the default."""

_SWITCHES_ON = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "reverse", 9: "strike"}
_SWITCHES_OFF = {22: {"bold", "dim"}, 23: {"italic"}, 24: {"underline"}, 27: {"reverse"}, 29: {"strike"}}
_UNDERLINE_COLOUR = 58

_Style = TypeVar("_Style")

MAX_COLUMNS = 4_000
_MOST_IN_A_CELL = 6
# Known to be one cell each, which covers nearly every log and every progress bar.
_NARROW = re.compile("[ -~\xae-\u02ff\u2500-\u259f\udc80-\udcff]*")

_cell_size = lru_cache(4096)(get_character_cell_size)

# A terminal's cursor stops at the top of its window, too.
MOST_ROWS_UP = 50
_TAB_WIDTH = 8
_OFFSET = attrgetter("offset")


class Tokenizer:
    """Splits a log's bytes into text and the few controls that draw it. All others are dropped.

    The tokens do not depend on where the bytes were split.
    """

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        """The offset in the file just after the last token."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held_back = ""

    def feed(self, data: bytes) -> Iterator[str]:
        """Yields runs of text, `\\n` `\\r` `\\t` `\\b`, and the escapes for colour, cursor and erase.

        An invalid byte stays a surrogate, so that text can be measured in bytes. The caller replaces it.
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


def replace_invalid_bytes(text: str) -> str:
    return text if text.isascii() else _INVALID_BYTE.sub("\ufffd", text)


class SgrState(NamedTuple):
    """The colours and attributes that a log's SGR escapes have switched on."""

    foreground: Colour = None
    background: Colour = None
    attributes: frozenset[str] = frozenset()


PLAIN = SgrState()


@lru_cache(maxsize=1024)
def apply_sgr(style: SgrState, parameters: str) -> SgrState:
    """Returns the style after the escape `ESC [ parameters m`."""
    foreground, background, attributes = style
    codes = [int(code or 0) for code in parameters.replace("2::", "2:").replace(":", ";").split(";")]
    while codes:
        code = codes.pop(0)
        if code == 0:
            foreground, background, attributes = SgrState()
        elif code in _SWITCHES_ON:
            attributes |= {_SWITCHES_ON[code]}
        elif code in _SWITCHES_OFF:
            attributes -= _SWITCHES_OFF[code]
        elif code // 10 in (3, 9):
            foreground = _take_colour(code, codes)
        elif code // 10 in (4, 10):
            background = _take_colour(code, codes)
        elif code == _UNDERLINE_COLOUR:
            _take_colour(code, codes)
    return SgrState(foreground, background, attributes)


def _take_colour(code: int, rest: list[int]) -> Colour:
    if code % 10 < 8:
        return code % 10 + (8 if code >= 90 else 0)
    if code % 10 == 9 or not rest:
        return None
    length = 3 if rest.pop(0) == 2 else 1
    values = [min(value, 255) for value in rest[:length]]
    del rest[:length]
    if len(values) == 3:
        return (values[0], values[1], values[2])
    return values[0] if len(values) == length else None


def escape_for(style: SgrState) -> str:
    """Returns the escape that sets a terminal to this style, whichever it had."""
    codes = [0, *(code for code, name in _SWITCHES_ON.items() if name in style.attributes)]
    for code, colour in ((38, style.foreground), (48, style.background)):
        if colour is not None:
            codes += (code, 5, colour) if isinstance(colour, int) else (code, 2, *colour)
    return f"\x1b[{';'.join(map(str, codes))}m"


StyledRun = tuple[str, SgrState]


class LogRow(Struct, gc=False):
    """One row of a log, as runs of text that each have one style."""

    offset: int
    """The offset in the file at which the row began."""
    runs: tuple[StyledRun, ...] = ()
    continues: bool = False
    """Whether it is the rest of a line that was longer than MAX_COLUMNS."""
    tied: bool = False
    """Whether the cursor went up from it, so that bytes after `offset` drew on the row above."""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.runs)

    @property
    def weight(self) -> int:
        """Roughly the bytes of memory that the row takes."""
        return 150 + sum(140 + 2 * len(text) for text, _ in self.runs)


class Cells:
    """The row that the cursor is on, cell by cell.

    A wide character is followed by an empty cell, and a combining mark shares the cell before it.
    """

    def __init__(self, runs: tuple[StyledRun, ...] = ()) -> None:
        self._texts: list[str] = []
        self._styles: list[SgrState] = []
        for text, style in runs:
            self.write(len(self._texts), text, style)

    @property
    def runs(self) -> tuple[StyledRun, ...]:
        return _runs(self._texts, self._styles)

    def write(self, column: int, text: str, style: SgrState) -> tuple[int, int]:
        """Writes text at a column. Returns the column after it, and how many characters fitted."""
        room = MAX_COLUMNS - column
        if room and _NARROW.fullmatch(part := text[:room]):
            self._put(column, list(part), style)
            return column + len(part), len(part)
        cells: list[str] = []
        fitted = 0
        for character in text:
            size = _cell_size(character)
            if len(cells) + size > room:
                break
            fitted += 1
            if size:
                cells += (character, "")[:size]
            elif cells:
                _combine(cells, len(cells) - 1, character)
            elif 0 < column <= len(self._texts):
                _combine(self._texts, column - 1, character)
        if cells:
            self._put(column, cells, style)
        return column + len(cells), fitted

    def erase_from(self, column: int) -> None:
        self._break_wide_at(column)
        del self._texts[column:], self._styles[column:]

    def _put(self, column: int, cells: list[str], style: SgrState) -> None:
        end = column + len(cells)
        if (gap := column - len(self._texts)) >= 0:
            self._texts += " " * gap
            self._styles += [PLAIN] * gap
        else:
            self._break_wide_at(column)
            self._break_wide_at(end)
        self._texts[column:end] = cells
        self._styles[column:end] = [style] * len(cells)

    def _break_wide_at(self, column: int) -> None:
        if 0 < column < len(self._texts) and not self._texts[column]:
            self._texts[column - 1] = self._texts[column] = " "


def _combine(cells: list[str], index: int, mark: str) -> None:
    index -= not cells[index]
    if len(cells[index]) < _MOST_IN_A_CELL:
        cells[index] += mark


def wrapped(runs: tuple[tuple[str, _Style], ...], width: int) -> list[tuple[tuple[str, _Style], ...]]:
    """Returns the lines that a row wraps into at this width."""
    lines: list[list[tuple[str, _Style]]] = [[]]
    used = 0
    for text, style in runs:
        for part, size in _parts(text, width - used, width):
            if used and used + size > width:
                lines.append([])
                used = 0
            lines[-1].append((part, style))
            used += size
    return [tuple(line) for line in lines]


def _parts(text: str, room: int, width: int) -> Iterator[tuple[str, int]]:
    """Yields the parts of a text with their widths. The first fills `room`, and each further one a line."""
    start = used = 0
    if _NARROW.fullmatch(text):
        for end in range(room if room > 0 else width, len(text), width):
            yield text[start:end], end - start
            start = end
        used = len(text) - start
    else:
        for end, size in enumerate(map(_cell_size, text)):
            if used + size > room:
                if end > start:
                    yield text[start:end], used
                start, used, room = end, 0, width
            used += size
    yield text[start:], used


def highlighted(
    runs: tuple[StyledRun, ...], spans: Sequence[tuple[int, int]], style: SgrState
) -> tuple[StyledRun, ...]:
    """Returns the runs with `style` applied to `spans`, which count characters of the row's text."""
    if not spans:
        return runs
    styles = [own for text, own in runs for _ in text]
    for start, end in spans:
        styles[start:end] = [style] * (end - start)
    return _runs("".join(text for text, _ in runs), styles)


def _runs(texts: Sequence[str], styles: Sequence[SgrState]) -> tuple[StyledRun, ...]:
    if styles and styles.count(styles[0]) == len(styles):
        return ((replace_invalid_bytes("".join(texts)), styles[0]),)
    runs, start = [], 0
    for style, same in groupby(styles):
        end = start + len(list(same))
        runs.append((replace_invalid_bytes("".join(texts[start:end])), style))
        start = end
    return tuple(runs)


class LogScreen:
    """The rows that the bytes from `start` to `end` of a file draw. It grows and shrinks at both ends."""

    def __init__(self, start: int = 0) -> None:
        self.rows = [LogRow(start)]
        self._rows_up: int
        self._origin = 0
        """The row that the first byte went to. Nested bars can have added rows above it."""
        self._resume()

    @property
    def start(self) -> int:
        return self.rows[0].offset

    @property
    def height(self) -> int:
        """The number of rows, without the empty one that the cursor rests on after a newline."""
        return len(self.rows) - (not self.rows[-1].runs)

    def index_at(self, offset: int) -> int:
        return max(0, bisect_right(self.rows, offset, key=_OFFSET) - 1)

    def feed(self, data: bytes) -> None:
        self.end += len(data)
        for token in self._tokenizer.feed(data):
            if token >= " ":
                self._write(token)
            elif token == "\n":
                self._next_row(self._tokenizer.offset)
            elif token == "\r":
                self._column = 0
            elif token == "\t":
                self._column = min(self._column + _TAB_WIDTH - self._column % _TAB_WIDTH, MAX_COLUMNS)
            elif token == "\b":
                self._column = max(0, self._column - 1)
            else:
                self._escape(token[-1], token[2:-1])
        self._leave_row()

    def put_before(self, earlier: "LogScreen") -> None:
        """Prepends a screen that ends at our start. Where both drew on a row, ours is the newer."""
        if earlier._column:
            earlier._next_row(self.start, continues=True)
        # Their cursor stopped on the row where ours began.
        above = len(earlier.rows) - 1 - earlier._rows_up - self._origin
        self.rows[:0] = earlier.rows[: max(0, above)]
        for row in self.rows[: max(0, -above)]:
            row.offset = earlier.start
        self._origin = earlier._origin + max(0, -above)
        for index, theirs in enumerate(earlier.rows, max(0, -above)):
            if index == len(self.rows):
                self.rows.append(theirs)
                self._rows_up += 1
            ours = self.rows[index]
            ours.offset, ours.continues = theirs.offset, theirs.continues
            ours.runs, ours.tied = ours.runs or theirs.runs, ours.tied or theirs.tied
        self._cells = Cells(self.rows[-1 - self._rows_up].runs)

    def keep_around(self, index: int, weight: int) -> None:
        """Drops the rows that lie more than `weight` bytes of memory from row `index`."""
        last = self._first_beyond(range(index, len(self.rows)), weight)
        first = self._first_beyond(range(index, -1, -1), weight)
        if last is not None:
            self.rows[last:] = [LogRow(self.rows[last].offset, continues=self.rows[last].continues)]
            self._resume()
        if first is not None:
            self.drop_before(first)

    def drop_before(self, index: int) -> list[LogRow]:
        """Drops and returns the rows before `index`, except those that the cursor can still reach."""
        index = max(0, min(index, len(self.rows) - 1 - MOST_ROWS_UP))
        dropped, self.rows = self.rows[:index], self.rows[index:]
        self._origin = max(0, self._origin - index)
        return dropped

    def _first_beyond(self, indexes: range, weight: int) -> int | None:
        for count, index in enumerate(indexes):
            if weight < 0:
                # Bars that were drawn together can be read again only together.
                return next((at for at in indexes[count:][:MOST_ROWS_UP] if not self.rows[at].tied), index)
            weight -= self.rows[index].weight
        return None

    def _resume(self) -> None:
        self.end = self.rows[-1].offset
        self._tokenizer = Tokenizer(self.end)
        self._cells = Cells()
        self._style = PLAIN
        self._rows_up = self._column = 0

    def _write(self, text: str) -> None:
        while True:
            self._column, fitted = self._cells.write(self._column, text, self._style)
            if fitted == len(text):
                return
            text = text[fitted:]
            if not fitted:
                self._next_row(self._tokenizer.offset - len(encode(text)), continues=True)

    def _next_row(self, offset: int, *, continues: bool = False) -> None:
        self._column = 0
        if self._rows_up:
            self._go_up_to(self._rows_up - 1)
        else:
            self._leave_row()
            self.rows.append(LogRow(offset, continues=continues))
            self._cells = Cells()

    def _go_up_to(self, rows_up: int) -> None:
        self._leave_row()
        rows_up = max(0, min(rows_up, MOST_ROWS_UP))
        if self.start and (missing := rows_up + 1 - len(self.rows)) > 0:
            # They are in the part of the file that is not loaded.
            self.rows[:0] = [LogRow(self.start) for _ in range(missing)]
            self._origin += missing
        self._rows_up = min(rows_up, len(self.rows) - 1)
        for row in self.rows[len(self.rows) - self._rows_up :]:
            row.tied = True
        self._cells = Cells(self.rows[-1 - self._rows_up].runs)

    def _leave_row(self) -> None:
        self.rows[-1 - self._rows_up].runs = self._cells.runs

    def _escape(self, command: str, parameters: str) -> None:
        if command == "m":
            self._style = apply_sgr(self._style, parameters)
            return
        count = int(parameters) if parameters.isdigit() else 0
        if command in "AB":
            self._go_up_to(self._rows_up + (count or 1) * (1 if command == "A" else -1))
        elif command == "G":
            self._column = min(count or 1, MAX_COLUMNS) - 1
        elif count == 1:
            self._cells.write(0, " " * (self._column + 1), PLAIN)
        else:
            self._cells.erase_from(0 if count == 2 else self._column)
