"""The frame that all dialogs share."""

from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.reactive import Reactive
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static

from slurmtui.tui.compat import CancelsWorkersFirst
from slurmtui.tui.theme import key_hints, line

Result = TypeVar("Result")
Answer = TypeVar("Answer")


class ClosesOnce(ModalScreen[Result]):
    """A modal screen that is dismissed only once, and only when it is on top.

    The first result counts. Textual's own `dismiss` pops whichever screen is on top, as often as it is
    called.
    """

    is_dismissed = False
    _pending_result: tuple[Result | None] | None = None

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        if not self.is_dismissed:
            self.is_dismissed, self._pending_result = True, (result,)
            self.on_screen_resume()
        return AwaitComplete()

    def on_screen_resume(self) -> None:
        if self._pending_result is not None and self.is_attached and self.app.screen is self:
            (result,), self._pending_result = self._pending_result, None
            super().dismiss(result)


class Dialog(ClosesOnce[Answer | None], CancelsWorkersFirst[Answer | None]):
    """The base of all dialogs: a frame with a heading and key hints. Esc closes it with the result None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close")]
    DEFAULT_CSS = """
    Dialog {
        align: center middle;
        background: $background 60%;
        #frame {
            width: 76;
            max-width: 100%;
            height: auto;
            max-height: 100%;
            padding: 0 1;
            border: round $primary;
            border-subtitle-color: $foreground;
            background: $surface;
        }
        #body { height: auto; max-height: 90vh; padding: 1 0; scrollbar-size-vertical: 1; }
        .field { height: auto; }
        .field > Static { width: 11; }
        Input { width: 1fr; background: $foreground 8%; }
        Input:focus { background: $primary 30%; }
        .spaced { margin-top: 1; }
    }
    """

    # Textual's own `focused` repaints the whole screen for each move between fields.
    focused: Reactive[Widget | None] = Reactive(None, repaint=False)

    heading = ""
    hints: tuple[tuple[str, str], ...] = (("Esc", "Close"),)

    def compose(self) -> ComposeResult:
        with Vertical(id="frame") as frame, VerticalScroll(id="body", can_focus=False):
            frame.border_title = line(self.heading, bold=True)
            frame.border_subtitle = key_hints(*self.hints)
            yield from self.compose_body()

    def compose_body(self) -> ComposeResult:
        yield from ()

    def action_close(self) -> None:
        self.answer(None)

    def answer(self, value: Answer | None) -> None:
        self.dismiss(value)


def field(label: str, widget: Widget) -> Horizontal:
    """Returns a form row: a label, then the widget."""
    return Horizontal(Static(Content(label)), widget, classes="field")
