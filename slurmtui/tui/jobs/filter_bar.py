"""The line where the filter is typed."""

from functools import cached_property
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Input, Static

from slurmtui.errors import UsageError
from slurmtui.services.jobs.filter import JobFilter, NoteOf
from slurmtui.tui.theme import line

PRESETS = {"all": "", "active": "state:active", "failed": "state:failed"}


class FilterBar(Horizontal):
    """The filter's input field, with its error message and the current preset."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("down,up", "leave")]
    DEFAULT_CSS = """
    FilterBar {
        height: 1;
        display: none;
        Static { width: auto; max-width: 60%; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
        Input { width: 1fr; background: $foreground 8%; }
        Input:focus { background: $primary 30%; }
    }
    """

    class Changed(Message):
        pass

    class Left(Message):
        pass

    def __init__(self, note_of: NoteOf) -> None:
        super().__init__()
        self._note_of = note_of
        self.filter = JobFilter()
        self.preset = "all"
        self._last_valid_text = ""

    @cached_property
    def _entry(self) -> Input:
        entry = Input(
            placeholder="such as: state:failed cluster:alpha gpu lr-", compact=True, max_length=2000
        )
        entry.cursor_blink = False
        return entry

    @cached_property
    def _error(self) -> Static:
        return Static()

    def open(self) -> None:
        # Not at the start, where an input's styles would hold up the first rows.
        if not self.children:
            self.mount(Static(line("/", "accent", bold=True)), self._entry, self._error)
        self.display = True
        self.screen.set_focus(self._entry)

    def clear(self) -> None:
        self.preset, self._entry.value, self.display = "all", "", False
        self._apply()

    def next_preset(self) -> None:
        names = list(PRESETS)
        self.preset = names[(names.index(self.preset) + 1) % len(names)]
        self._apply()

    def on_input_changed(self) -> None:
        self._apply()

    def on_input_submitted(self) -> None:
        self.action_leave()

    def action_leave(self) -> None:
        self.display = bool(self._entry.value.strip())
        self.post_message(self.Left())

    def _apply(self) -> None:
        """Parses the filter. If it is invalid, shows the error and keeps the last valid one."""
        try:
            JobFilter(self._entry.value)
        except UsageError as error:
            self._error.update(line(f"{error.title}. {error.hint}", "warning"))
        else:
            if self._error.content:
                self._error.update("")
            self._last_valid_text = self._entry.value
        self.filter = JobFilter(self._last_valid_text, self._note_of) & JobFilter(PRESETS[self.preset])
        self.post_message(self.Changed())
