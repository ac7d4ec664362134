"""A stretch of a log as a terminal would leave it: colours applied, progress bars overwritten in place."""

from bisect import bisect_right
from operator import attrgetter

from slurmtui.base.text import encode
from slurmtui.model.escapes import Tokenizer
from slurmtui.model.log_row import MAX_COLUMNS, Cells, Row
from slurmtui.model.pen import PLAIN, change_pen

# A terminal's cursor stops at the top of its window, too.
MOST_ROWS_UP = 50
_TAB_WIDTH = 8
_OFFSET = attrgetter("offset")


class LogScreen:
    """Holds the bytes from `start` to `end` of a file. It grows and shrinks at both ends."""

    def __init__(self, start: int = 0) -> None:
        self.rows = [Row(start)]
        self._rows_up: int
        self._origin = 0
        """The row that the first byte went to. Nested bars can have added rows above it."""
        self._resume()

    @property
    def start(self) -> int:
        return self.rows[0].offset

    @property
    def height(self) -> int:
        """The empty row that the cursor rests on after a newline does not count."""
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
        """`earlier` ends at our start. Where both drew on a row, as with a bar, ours is the newer."""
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
        """Lets go of the rows that lie more than so much memory from this one."""
        last = self._reach(range(index, len(self.rows)), weight)
        first = self._reach(range(index, -1, -1), weight)
        if last is not None:
            self.rows[last:] = [Row(self.rows[last].offset, continues=self.rows[last].continues)]
            self._resume()
        if first is not None:
            self.drop_before(first)

    def drop_before(self, index: int) -> list[Row]:
        """Returns the rows, but for those that the cursor can still reach."""
        index = max(0, min(index, len(self.rows) - 1 - MOST_ROWS_UP))
        dropped, self.rows = self.rows[:index], self.rows[index:]
        self._origin = max(0, self._origin - index)
        return dropped

    def _reach(self, indexes: range, weight: int) -> int | None:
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
        self._pen = PLAIN
        self._rows_up = self._column = 0

    def _write(self, text: str) -> None:
        while True:
            self._column, fitted = self._cells.write(self._column, text, self._pen)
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
            self.rows.append(Row(offset, continues=continues))
            self._cells = Cells()

    def _go_up_to(self, rows_up: int) -> None:
        self._leave_row()
        rows_up = max(0, min(rows_up, MOST_ROWS_UP))
        if self.start and (missing := rows_up + 1 - len(self.rows)) > 0:
            # They are in the part of the file that is not loaded.
            self.rows[:0] = [Row(self.start) for _ in range(missing)]
            self._origin += missing
        self._rows_up = min(rows_up, len(self.rows) - 1)
        for row in self.rows[len(self.rows) - self._rows_up :]:
            row.tied = True
        self._cells = Cells(self.rows[-1 - self._rows_up].runs)

    def _leave_row(self) -> None:
        self.rows[-1 - self._rows_up].runs = self._cells.runs

    def _escape(self, command: str, parameters: str) -> None:
        if command == "m":
            self._pen = change_pen(self._pen, parameters)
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
