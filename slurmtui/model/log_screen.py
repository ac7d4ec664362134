"""A log as a terminal would leave it: colours applied, progress bars overwritten in place."""

from slurmtui.model.escapes import Tokenizer
from slurmtui.model.pen import Pen, change_pen

Run = tuple[str, Pen]

MAX_LINES = 10_000
MAX_COLUMNS = 4_000
_TAB_WIDTH = 8
# A terminal's cursor stops at the top of its window, too.
_MAX_LINES_UP = 50


class LogScreen:
    """Keeps the last MAX_LINES lines, each cut at MAX_COLUMNS characters."""

    def __init__(self) -> None:
        self.lines: list[list[Run]] = [[]]
        self.dropped_lines = 0
        self.width = 0
        self._tokenizer = Tokenizer()
        self._pen = Pen()
        self._lines_up = 0
        self._column = 0

    @property
    def height(self) -> int:
        """The empty line that the cursor rests on after a newline does not count."""
        return len(self.lines) - (not self.lines[-1])

    def text(self, index: int) -> str:
        return "".join(text for text, _ in self.lines[index])

    def feed(self, data: bytes) -> None:
        for token in self._tokenizer.feed(data):
            if token == "\n":
                self._column = 0
                if self._lines_up:
                    self._lines_up -= 1
                else:
                    self.lines.append([])
            elif token == "\r":
                self._column = 0
            elif token == "\t":
                self._column += _TAB_WIDTH - self._column % _TAB_WIDTH
            elif token == "\b":
                self._column = max(0, self._column - 1)
            elif token[0] == "\x1b":
                self._escape(token[-1], token[2:-1])
            else:
                self._put(self._column, token, self._pen)
                self._column += len(token)
        if (excess := len(self.lines) - MAX_LINES) > 0:
            del self.lines[:excess]
            self.dropped_lines += excess

    def _escape(self, command: str, parameters: str) -> None:
        if command == "m":
            self._pen = change_pen(self._pen, parameters)
            return
        count = int(parameters) if parameters.isdigit() else 0
        if command == "A":
            self._lines_up = min(self._lines_up + (count or 1), len(self.lines) - 1, _MAX_LINES_UP)
        elif count == 1:
            self._put(0, " " * min(self._column + 1, MAX_COLUMNS), Pen())
        else:
            row = -1 - self._lines_up
            self.lines[row] = _cut(self.lines[row], 0, 0 if count == 2 else self._column)

    def _put(self, column: int, text: str, pen: Pen) -> None:
        text = text[: max(0, MAX_COLUMNS - column)]
        if not text:
            return
        line = self.lines[-1 - self._lines_up]
        length = sum(len(run) for run, _ in line)
        end = column + len(text)
        after = _cut(line, end, length) if end < length else []
        if column < length:
            line[:] = _cut(line, 0, column)
        elif column > length:
            _append(line, " " * (column - length), Pen())
        for run in ((text, pen), *after):
            _append(line, *run)
        self.width = max(self.width, end)


def _append(line: list[Run], text: str, pen: Pen) -> None:
    if line and line[-1][1] == pen:
        line[-1] = (line[-1][0] + text, pen)
    else:
        line.append((text, pen))


def _cut(line: list[Run], start: int, end: int) -> list[Run]:
    kept = []
    position = 0
    for text, pen in line:
        if part := text[max(0, start - position) : max(0, end - position)]:
            kept.append((part, pen))
        position += len(text)
    return kept
