"""Which lines of a log are on show. It holds on to a byte of the file, as rows come and go around it."""

from collections.abc import Sequence
from typing import NamedTuple

from slurmtui.model.log_row import PenRun, Row, wrapped
from slurmtui.model.log_screen import LogScreen

_Place = tuple[int, int]
"""A row, and one of the lines that it is wrapped into."""


class Line(NamedTuple):
    row: Row
    part: int


class Viewport:
    def __init__(self) -> None:
        self.width = self.height = 1
        self.wrap = False
        self._lines_below = 0
        """From the anchor's row to the top line."""

    def lines(self, screen: LogScreen, anchor: int | None) -> list[Line]:
        row, part = self._top(screen, anchor)
        lines: list[Line] = []
        while len(lines) < self.height and row < screen.height:
            lines += (Line(screen.rows[row], each) for each in range(part, self._count(screen, row)))
            row, part = row + 1, 0
        return lines[: self.height]

    def parts(self, runs: tuple[PenRun, ...]) -> Sequence[tuple[PenRun, ...]]:
        return wrapped(runs, self.width) if self.wrap else [runs]

    def is_at_end(self, screen: LogScreen, anchor: int | None) -> bool:
        return self._top(screen, anchor) == self._last_page(screen)

    def moved(self, screen: LogScreen, anchor: int | None, lines: int) -> int:
        """Returns the new anchor."""
        row, self._lines_below = min(
            self._step(screen, self._top(screen, anchor), lines), self._last_page(screen)
        )
        return screen.rows[row].offset

    def put_anchor_on_line(self, line: int) -> None:
        self._lines_below = -line

    def _top(self, screen: LogScreen, anchor: int | None) -> _Place:
        last = self._last_page(screen)
        if anchor is None:
            return last
        return min(self._step(screen, (screen.index_at(anchor), 0), self._lines_below), last)

    def _last_page(self, screen: LogScreen) -> _Place:
        return self._step(screen, (screen.height, 0), -self.height)

    def _step(self, screen: LogScreen, place: _Place, lines: int) -> _Place:
        row, part = place[0], place[1] + lines
        while part < 0 and row > 0:
            row -= 1
            part += self._count(screen, row)
        while row < screen.height and part >= (count := self._count(screen, row)):
            row, part = row + 1, part - count
        return row, max(0, part)

    def _count(self, screen: LogScreen, row: int) -> int:
        return len(self.parts(screen.rows[row].runs))
