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

# Closing a screen safely. Textual's `dismiss` pops whichever screen is on top, as often as it is called.

Result = TypeVar("Result")


class ClosesOnce(ModalScreen[Result]):
    """The first result counts. A screen that is covered waits its turn."""

    is_dismissed = False
    _leaving_with: tuple[Result | None] | None = None

    def dismiss(self, result: Result | None = None) -> AwaitComplete:
        if not self.is_dismissed:
            self.is_dismissed, self._leaving_with = True, (result,)
            self.on_screen_resume()
        return AwaitComplete()

    def on_screen_resume(self) -> None:
        if self._leaving_with is not None and self.is_attached and self.app.screen is self:
            (result,), self._leaving_with = self._leaving_with, None
            super().dismiss(result)


Answer = TypeVar("Answer")


class Dialog(ClosesOnce[Answer | None], CancelsWorkersFirst[Answer | None]):
    """Esc closes it with no answer."""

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
        .field { height: 1; }
        .field > Static { width: 11; }
        Input { width: 1fr; background: $foreground 8%; }
        Input:focus { background: $primary 30%; }
        .spaced { margin-top: 1; }
    }
    """

    # Textual's own paints the whole screen again for each move between fields.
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
    return Horizontal(Static(Content(label)), widget, classes="field")
