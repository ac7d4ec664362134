"""Read-only dialogs: the help, the clusters' state, a long report, the command log."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from slurmtui.base.units import format_duration, format_time
from slurmtui.config.keys import ACTIONS, Scope
from slurmtui.model.command_log import CommandLog, LogEntry
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.keys import key_labels
from slurmtui.tui.theme import Cell, line, paragraph
from slurmtui.tui.widgets.grid import Column, Grid

_REDRAW_EVERY = 0.25


class Page(Dialog[None]):
    """A read-only dialog with text that scrolls."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,enter,question_mark", "close"),
        Binding("j,down", "scroll(1)"),
        Binding("k,up", "scroll(-1)"),
        Binding("pagedown,space,ctrl+d", "scroll(10)"),
        Binding("pageup,ctrl+u", "scroll(-10)"),
    ]
    hints: tuple[tuple[str, str], ...] = (("j k", "Scroll"), ("Esc", "Close"))

    def __init__(self, heading: str, content: Callable[[], Content]) -> None:
        """Calls `content` again each second, so that ages and states stay up to date."""
        super().__init__()
        self.heading = heading
        self._content = content

    def compose_body(self) -> ComposeResult:
        yield Static(self._content())

    def on_mount(self) -> None:
        self.set_interval(1, lambda: self.query_one("#body Static", Static).update(self._content()))

    def action_scroll(self, lines: int) -> None:
        self.query_one("#body").scroll_relative(y=lines, animate=False)


class ClustersPage(Page):
    """The page with each cluster's state, from which a cluster can be added."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(ACTIONS["add_cluster"].keys, "add_cluster", id="add_cluster")
    ]

    def __init__(self, content: Callable[[], Content], keymap: Mapping[str, str]) -> None:
        super().__init__("Clusters", content)
        self.hints = ((key_labels("add_cluster", keymap)[0], "Add a cluster"), *Page.hints)

    async def action_add_cluster(self) -> None:
        self.action_close()
        await self.app.run_action("add_cluster")


def help_text(keymap: Mapping[str, str], first: Scope) -> Content:
    """Returns the help: every action and its keys, by scope, with the scope `first` at the top."""
    sections = []
    for scope in sorted(Scope, key=lambda scope: scope is not first):
        rows = [
            line(f"  {' '.join(key_labels(name, keymap)):<12} ", "accent") + line(action.help)
            for name, action in ACTIONS.items()
            if action.scope is scope
        ]
        sections.append(Content("\n").join([line(scope.value, bold=True), *rows]))
    return Content("\n\n").join(sections)


class CommandLogPage(Dialog[None]):
    """The live list of the commands that were run on the clusters."""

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
            self.app.push_screen(Page("Command", lambda: _entry_details(entry)))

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
        Column("Command", lambda entry: (_repeat_count(entry) + entry.text, "plain"), 30, 500),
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


def _repeat_count(entry: LogEntry) -> str:
    return f"×{entry.times:,} " if entry.times > 1 else ""


def _entry_details(entry: LogEntry) -> Content:
    fields = {
        "Time": line(format_time(entry.began)),
        "Cluster": line(entry.cluster),
        "Took": line(_duration(entry)),
        "Outcome": line(_outcome(entry)[0], "bad" if entry.failed else "plain"),
        "Runs": line(f"{entry.times:,} (showing the latest)" if entry.times > 1 else ""),
    }
    rows = [line(f"{label:<9}", "muted") + value for label, value in fields.items() if value]
    return Content("\n").join([*rows, Content(), paragraph(entry.text)])
