"""One row of a log: as it is kept, and cell by cell while the cursor is on it."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TypeVar

from msgspec import Struct
from rich.cells import get_character_cell_size

from slurmtui.model.escapes import mended
from slurmtui.model.pen import PLAIN, Pen

PenRun = tuple[str, Pen]
_Look = TypeVar("_Look")

MAX_COLUMNS = 4_000
_MOST_IN_A_CELL = 6
# Known to be one cell each, which covers nearly every log and every progress bar.
_NARROW = re.compile("[ -~\xae-\u02ff\u2500-\u259f\udc80-\udcff]*")

_cell_size = lru_cache(4096)(get_character_cell_size)


class Row(Struct, gc=False):
    offset: int
    """The byte of the file at which it began."""
    runs: tuple[PenRun, ...] = ()
    continues: bool = False
    """It is the rest of a line that was longer than MAX_COLUMNS."""
    tied: bool = False
    """The cursor went up from it, so bytes after `offset` drew on the row above."""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.runs)

    @property
    def weight(self) -> int:
        """Roughly its bytes of memory."""
        return 150 + sum(140 + 2 * len(text) for text, _ in self.runs)


class Cells:
    """A wide character is followed by an empty cell, and a combining mark shares the cell before it."""

    def __init__(self, runs: tuple[PenRun, ...] = ()) -> None:
        self._texts: list[str] = []
        self._pens: list[Pen] = []
        for text, pen in runs:
            self.write(len(self._texts), text, pen)

    @property
    def runs(self) -> tuple[PenRun, ...]:
        return _runs(self._texts, self._pens)

    def write(self, column: int, text: str, pen: Pen) -> tuple[int, int]:
        """Returns the column after it, and how many of its characters fitted in the row."""
        room = MAX_COLUMNS - column
        if room and _NARROW.fullmatch(part := text[:room]):
            self._put(column, list(part), pen)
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
            self._put(column, cells, pen)
        return column + len(cells), fitted

    def erase_from(self, column: int) -> None:
        self._break_wide_at(column)
        del self._texts[column:], self._pens[column:]

    def _put(self, column: int, cells: list[str], pen: Pen) -> None:
        end = column + len(cells)
        if (gap := column - len(self._texts)) >= 0:
            self._texts += " " * gap
            self._pens += [PLAIN] * gap
        else:
            self._break_wide_at(column)
            self._break_wide_at(end)
        self._texts[column:end] = cells
        self._pens[column:end] = [pen] * len(cells)

    def _break_wide_at(self, column: int) -> None:
        if 0 < column < len(self._texts) and not self._texts[column]:
            self._texts[column - 1] = self._texts[column] = " "


def _combine(cells: list[str], index: int, mark: str) -> None:
    index -= not cells[index]
    if len(cells[index]) < _MOST_IN_A_CELL:
        cells[index] += mark


def wrapped(runs: tuple[tuple[str, _Look], ...], width: int) -> list[tuple[tuple[str, _Look], ...]]:
    """The lines that a row takes in so many columns."""
    lines: list[list[tuple[str, _Look]]] = [[]]
    used = 0
    for text, pen in runs:
        for part, size in _parts(text, width - used, width):
            if used and used + size > width:
                lines.append([])
                used = 0
            lines[-1].append((part, pen))
            used += size
    return [tuple(line) for line in lines]


def _parts(text: str, room: int, width: int) -> Iterator[tuple[str, int]]:
    """With their sizes. The first fills `room`, and each further one a line."""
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


def highlighted(runs: tuple[PenRun, ...], spans: Sequence[tuple[int, int]], pen: Pen) -> tuple[PenRun, ...]:
    """`spans` count characters of the row's text."""
    if not spans:
        return runs
    pens = [own for text, own in runs for _ in text]
    for start, end in spans:
        pens[start:end] = [pen] * (end - start)
    return _runs("".join(text for text, _ in runs), pens)


def _runs(texts: Sequence[str], pens: Sequence[Pen]) -> tuple[PenRun, ...]:
    if pens and pens.count(pens[0]) == len(pens):
        return ((mended("".join(texts)), pens[0]),)
    runs, start = [], 0
    for pen, same in groupby(pens):
        end = start + len(list(same))
        runs.append((mended("".join(texts[start:end])), pen))
        start = end
    return tuple(runs)
