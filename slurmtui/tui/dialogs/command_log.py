"""What was run on the clusters, as it happens."""

from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from slurmtui.base.units import format_duration, format_time
from slurmtui.model.command_log import CommandLog, LogEntry
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.look import Cell, line, paragraph
from slurmtui.tui.widgets.grid import Column, Grid

_REDRAW_EVERY = 0.25


class CommandLogPage(Dialog[None]):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open"), Binding("q", "close")]
    DEFAULT_CSS = """
    CommandLogPage {
        #frame { width: 100%; height: 100%; padding: 0; }
        #body { height: 1fr; max-height: 100%; padding: 0; }
        Grid { height: 1fr; background: $surface; }
    }
    """
    heading = "Command log"
    hints = (("j k", "Move"), ("Enter", "Show in full"), ("Esc", "Close"))

    def __init__(self, log: CommandLog) -> None:
        super().__init__()
        self._command_log = log
        self._grid: Grid[LogEntry] = Grid(lambda entry: str(entry.number))
        self._grid.placeholder = "Nothing has been run yet."

    def compose_body(self) -> ComposeResult:
        yield self._grid

    def on_mount(self) -> None:
        self._show_entries()
        self.set_interval(_REDRAW_EVERY, self._show_entries)

    def on_grid_activated(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        if entry := self._grid.current:
            self.app.push_screen(Page("Command", lambda: _in_full(entry)))

    def _show_entries(self) -> None:
        entries = list(self._command_log.entries)
        following = entries and self._grid.cursor >= len(self._grid.rows) - 1
        self._grid.show(entries, _columns(entries), str(entries[-1].number) if following else None)


def _columns(entries: list[LogEntry]) -> list[Column[LogEntry]]:
    cluster = max((cell_len(entry.cluster) for entry in entries), default=0)
    outcome = max((cell_len(_outcome(entry)[0]) for entry in entries), default=0)
    return [
        Column("Time", lambda entry: (format_time(entry.began).partition(" ")[2], "muted"), 8),
        Column("Cluster", lambda entry: (entry.cluster, "plain"), 7, min(cluster, 20)),
        Column("Took", lambda entry: (_duration(entry), "muted"), 6, right=True),
        Column("Outcome", _outcome, 9, min(outcome, 24)),
        Column("Command", lambda entry: (_times(entry) + entry.text, "plain"), 30, 500),
    ]


def _duration(entry: LogEntry) -> str:
    if entry.seconds is None:
        return ""
    if entry.seconds < 0.9995:
        return f"{entry.seconds * 1000:.0f} ms"
    return f"{entry.seconds:.1f} s" if entry.seconds < 60 else format_duration(entry.seconds)


def _outcome(entry: LogEntry) -> Cell:
    if entry.seconds is None:
        return "running", "accent"
    return (f"✗ {entry.outcome}", "bad") if entry.failed else (entry.outcome, "muted")


def _times(entry: LogEntry) -> str:
    return f"×{entry.times:,} " if entry.times > 1 else ""


def _in_full(entry: LogEntry) -> Content:
    facts = {
        "Time": line(format_time(entry.began)),
        "Cluster": line(entry.cluster),
        "Took": line(_duration(entry)),
        "Outcome": line(_outcome(entry)[0], "bad" if entry.failed else "plain"),
        "Runs": line(f"{entry.times:,}, of which this is the latest" if entry.times > 1 else ""),
    }
    rows = [line(f"{label:<9}", "muted") + value for label, value in facts.items() if value]
    return Content("\n").join([*rows, Content(), paragraph(entry.text)])
