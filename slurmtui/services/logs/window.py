"""The part of a log that is loaded around what the user looks at, and the lines of it that are shown."""

from collections.abc import Sequence
from typing import NamedTuple

from slurmtui.base.cooperative import yield_to_ui
from slurmtui.remote.files.access import Files
from slurmtui.services.logs.reader import LogReader
from slurmtui.services.logs.screen import LogRow, LogScreen, StyledRun, wrapped

_FIRST_BYTES = 64 << 10
# With more than this to catch up on, the window moves to the end instead.
_FORWARD_BYTES = 128 << 10
# As short lines, these take 40 times their size in memory.
_MOST_EARLIER_BYTES = 256 << 10
_FEED_BYTES = 8 << 10
_ROWS_AT_HAND = 200
_MEMORY_ON_EACH_SIDE = 2 << 20
# One progress bar can be megabytes. These bound what is read to find the rows around it.
_BUDGET_AT_FIRST = 2 << 20
_BUDGET_ON_MOVING = 16 << 20

_Position = tuple[int, int]
"""A row, and one of the lines that it is wrapped into."""


class LogWindow:
    """The rows of a log around an anchor. It loads more as the anchor moves, and drops the rest."""

    def __init__(self, files: Files, path: str) -> None:
        self.path = path
        self.screen = LogScreen()
        self.anchor: int | None = None
        """The offset of a byte that is shown, or None to follow the end."""
        self.restart: str | None = None
        """Set when the file turns out to be "truncated" or "replaced"."""
        self.opened = False
        self.files = files
        self._reader = LogReader(files, path)
        self._budget = _BUDGET_AT_FIRST
        self._earlier_bytes = _FIRST_BYTES
        self._untrimmed_bytes = 0
        self._falling_behind = False

    @property
    def size(self) -> int:
        return self._reader.size

    @property
    def wants_more(self) -> bool:
        """Whether it lacks rows that the file is known to have."""
        return self._needs_jump() or self._wants_earlier() or (self._wants_later() and self._is_behind())

    @property
    def is_jumping(self) -> bool:
        """Whether the rows at the anchor are yet to be read."""
        return self.anchor is not None and self._needs_jump()

    def look_at(self, anchor: int | None) -> None:
        self.anchor, self._budget = anchor, _BUDGET_ON_MOVING

    async def advance(self) -> None:
        """Does one read: at the anchor, or before or after the loaded rows."""
        if not self.opened or self._needs_jump():
            await self._open()
        elif self._wants_earlier():
            await self._read_earlier()
        else:
            await self._read_later()
        if self._untrimmed_bytes >= _FIRST_BYTES:
            self._untrimmed_bytes = 0
            self.screen.keep_around(self._anchor_row, _MEMORY_ON_EACH_SIDE)

    @property
    def _anchor_row(self) -> int:
        return self.screen.index_at(self.screen.end if self.anchor is None else self.anchor)

    def _is_behind(self) -> bool:
        return self.screen.end < self.size

    def _needs_jump(self) -> bool:
        if self.anchor is None:
            return self.size - self.screen.end > _FORWARD_BYTES
        return self.anchor < self.screen.start or (self.anchor >= self.screen.end and self.anchor < self.size)

    def _wants_earlier(self) -> bool:
        if self._falling_behind and self.anchor is None:
            return False
        return self.screen.start > 0 and self._budget > 0 and self._anchor_row < _ROWS_AT_HAND

    def _wants_later(self) -> bool:
        if self.anchor is None:
            return True
        has_budget = self._budget > 0 or self.size - self.screen.end <= _FORWARD_BYTES
        return has_budget and len(self.screen.rows) - self._anchor_row < _ROWS_AT_HAND

    async def _open(self) -> None:
        anchor = self.anchor
        self._reader.seek(-_FIRST_BYTES if anchor is None else max(0, anchor - _FIRST_BYTES // 2))
        chunk = await self._reader.read(_FIRST_BYTES)
        if chunk.restart:
            return await self._reopen(chunk.restart)
        screen = await _draw(chunk.data, self._reader.offset - len(chunk.data), _FIRST_BYTES // 2)
        # Otherwise the user has meanwhile paused on the rows that are shown.
        if self.anchor == anchor or not self.opened or self._needs_jump():
            self.screen, self.opened, self._earlier_bytes = screen, True, _FIRST_BYTES
        return None

    async def _read_later(self) -> None:
        if self._reader.offset != self.screen.end:
            self._reader.seek(self.screen.end)
        wanted = self._wants_later()
        chunk = await self._reader.read(_FORWARD_BYTES if wanted else 0)
        self._falling_behind = self.anchor is None and chunk.behind > 0
        if chunk.restart:
            await self._reopen(chunk.restart)
        elif self._falling_behind:
            await self._open()
        else:
            await _feed(self.screen, chunk.data)
            self._untrimmed_bytes += len(chunk.data)
            self._budget -= len(chunk.data) if chunk.behind else 0

    async def _read_earlier(self) -> None:
        screen = self.screen
        start = max(0, screen.start - self._earlier_bytes)
        own = screen.start - start
        data = (await self.files.read(self.path, start, own + 1)).data
        if len(data) < own:
            return await self._reopen("truncated")
        # The byte after tells whether their last line is overwritten or goes on.
        earlier = await _draw(data if data[own:] == b"\r" else data[:own], start, own // 2)
        rows = len(screen.rows)
        screen.put_before(earlier)
        found_few = len(screen.rows) - rows < _ROWS_AT_HAND
        self._earlier_bytes = min(self._earlier_bytes * 2, _MOST_EARLIER_BYTES) if found_few else _FIRST_BYTES
        self._budget -= own
        self._untrimmed_bytes += own
        return None

    async def _reopen(self, restart: str) -> None:
        self._reader = LogReader(self.files, self.path)
        self.restart, self.anchor, self.opened = restart, None, False
        await self._open()


async def _draw(data: bytes, offset: int, leeway: int) -> LogScreen:
    skipped = _clean_start(data[:leeway]) if offset else 0
    screen = LogScreen(offset + skipped)
    await _feed(screen, data[skipped:])
    return screen


def _clean_start(data: bytes) -> int:
    """Returns the start of the first line, else of a progress bar's update, else of a character."""
    if b"\n" in data:
        return data.index(b"\n") + 1
    if b"\r" in data:
        return data.index(b"\r")
    return next((index for index, byte in enumerate(data[:4]) if byte & 0xC0 != 0x80), 0)


async def _feed(screen: LogScreen, data: bytes) -> None:
    for start in range(0, len(data), _FEED_BYTES):
        if start:
            await yield_to_ui()
        screen.feed(data[start : start + _FEED_BYTES])


class Line(NamedTuple):
    """One line on the screen: a row, and which of its wrapped parts."""

    row: LogRow
    part: int


class Viewport:
    """Which lines of a log are shown. It is anchored to a byte of the file, as rows come and go around it."""

    def __init__(self) -> None:
        self.width = self.height = 1
        self.wrap = False
        self._lines_below = 0
        """The number of lines from the anchor's row down to the top line."""

    def lines(self, screen: LogScreen, anchor: int | None) -> list[Line]:
        row, part = self._top(screen, anchor)
        lines: list[Line] = []
        while len(lines) < self.height and row < screen.height:
            lines += (Line(screen.rows[row], index) for index in range(part, self._count(screen, row)))
            row, part = row + 1, 0
        return lines[: self.height]

    def parts(self, runs: tuple[StyledRun, ...]) -> Sequence[tuple[StyledRun, ...]]:
        return wrapped(runs, self.width) if self.wrap else [runs]

    def is_at_end(self, screen: LogScreen, anchor: int | None) -> bool:
        return self._top(screen, anchor) == self._last_page(screen)

    def moved(self, screen: LogScreen, anchor: int | None, lines: int) -> int:
        """Scrolls by `lines`, and returns the new anchor."""
        row, self._lines_below = min(
            self._step(screen, self._top(screen, anchor), lines), self._last_page(screen)
        )
        return screen.rows[row].offset

    def put_anchor_on_line(self, line: int) -> None:
        self._lines_below = -line

    def _top(self, screen: LogScreen, anchor: int | None) -> _Position:
        last = self._last_page(screen)
        if anchor is None:
            return last
        return min(self._step(screen, (screen.index_at(anchor), 0), self._lines_below), last)

    def _last_page(self, screen: LogScreen) -> _Position:
        return self._step(screen, (screen.height, 0), -self.height)

    def _step(self, screen: LogScreen, position: _Position, lines: int) -> _Position:
        row, part = position[0], position[1] + lines
        while part < 0 and row > 0:
            row -= 1
            part += self._count(screen, row)
        while row < screen.height and part >= (count := self._count(screen, row)):
            row, part = row + 1, part - count
        return row, max(0, part)

    def _count(self, screen: LogScreen, row: int) -> int:
        return len(self.parts(screen.rows[row].runs))
