"""Dialogs that ask one thing: a value, a yes, or one of a few rows."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, overload

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from slurmtui.errors import SlurmtuiError
from slurmtui.tui.dialogs.dialog import Answer, Dialog
from slurmtui.tui.theme import error_text, key_hints, paragraph
from slurmtui.tui.widgets.grid import Column, Grid
from slurmtui.tui.widgets.inputs import TextField


class Ask(Dialog[Answer]):
    """Asks for one value, and stays open until `parse` accepts it."""

    hints: tuple[tuple[str, str], ...] = (("Enter", "OK"), ("Esc", "Close"))

    @overload
    def __init__(
        self, heading: str, text: str, parse: Callable[[str], Awaitable[Answer]], start: str = ""
    ) -> None: ...

    @overload
    def __init__(self, heading: str, text: str, parse: Callable[[str], Answer], start: str = "") -> None: ...

    def __init__(self, heading: str, text: str, parse: Callable[[str], Any], start: str = "") -> None:
        super().__init__()
        self.heading = heading
        self._text = text
        self._parse = parse
        self._start = start

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(self._text))
        yield TextField(self._start, compact=True, max_length=1000, classes="spaced")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            parsed = self._parse(event.value)
        except SlurmtuiError as error:
            self._show_error(error)
        else:
            if isinstance(parsed, Awaitable):
                self._wait_for(parsed)
            else:
                self.answer(parsed)

    @work(exclusive=True)
    async def _wait_for(self, parsing: Awaitable[Answer]) -> None:
        try:
            self.answer(await parsing)
        except SlurmtuiError as error:
            self._show_error(error)

    def _show_error(self, error: SlurmtuiError) -> None:
        self.query_one("#body Static", Static).update(error_text(error))


class Confirm(Dialog[bool]):
    """A question that only `y` agrees to. Enter does not, since it is so easily pressed twice."""

    def __init__(self, heading: str, text: str, yes: str, no: str) -> None:
        super().__init__()
        self.heading = heading
        self.hints = (("y", yes), ("n", no))
        self._text = text

    def compose_body(self) -> ComposeResult:
        yield Static(paragraph(self._text))

    def on_key(self, event: events.Key) -> None:
        if event.is_printable:
            event.stop()
            self.take_letter((event.character or "").lower())

    def take_letter(self, letter: str) -> None:
        # Any other letter declines, so that a stray word such as "copy" cannot reach its y.
        self.answer(letter == "y" or None)


class ConfirmLater(Confirm):
    """A `Confirm` that opens when the cluster has answered, by when the user may be typing something else.

    A stray letter neither closes it nor lets the rest of a word answer it.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "unlock")]

    _is_locked = False

    def take_letter(self, letter: str) -> None:
        if letter not in ("y", "n"):
            self._lock(True)
        elif not self._is_locked:
            super().take_letter(letter)

    def action_unlock(self) -> None:
        self._lock(False)

    def _lock(self, is_locked: bool) -> None:
        self._is_locked = is_locked
        hints = (("Tab", "Answer (typing is ignored until then)"), ("Esc", "Close"))
        self.query_one("#frame").border_subtitle = key_hints(*(hints if is_locked else self.hints))


class Pick(Dialog[Answer]):
    """Asks which of a few rows is meant. Its result is the row under the cursor."""

    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "pick"), Binding("q", "close")]
    DEFAULT_CSS = "Pick Grid { max-height: 70vh; background: $surface; }"
    hints = (("Enter", "Pick"), ("Esc", "Close"))

    def __init__(self, key: Callable[[Answer], str]) -> None:
        super().__init__()
        self._list: Grid[Answer] = Grid(key)

    def compose_body(self) -> ComposeResult:
        yield self._list

    def offer(
        self, rows: Sequence[Answer], columns: Sequence[Column[Answer]], cursor_key: str | None
    ) -> None:
        self._list.styles.height = len(rows) + 1
        self._list.show(rows, columns, cursor_key)

    def action_pick(self) -> None:
        if (row := self._list.current) is not None:
            self.answer(row)

    on_grid_activated = action_pick
