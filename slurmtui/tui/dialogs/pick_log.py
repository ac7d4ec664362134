"""Asks which of several files is a job's log."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from slurmtui.model.job import Job
from slurmtui.services.logs.locate import Located
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.look import keep_end
from slurmtui.tui.widgets.grid import Column, Grid

_PATH_WIDTH = 38


class PickLog(Dialog[str]):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "pick"), Binding("q", "close")]
    DEFAULT_CSS = "PickLog Grid { max-height: 70vh; background: $surface; }"
    hints = (("Enter", "Pick and remember"), ("Esc", "Close"))

    def __init__(self, job: Job, files: Sequence[Located], current: str | None) -> None:
        super().__init__()
        self.heading = f"Which is the log of {job.ref}?"
        self._folder = f"{job.workdir}/"
        self._files = files
        self._current = current
        self._list: Grid[Located] = Grid(lambda file: file.path)

    def compose_body(self) -> ComposeResult:
        self._list.styles.height = len(self._files) + 1
        yield self._list

    def on_mount(self) -> None:
        columns: list[Column[Located]] = [
            Column(
                "File",
                lambda file: (keep_end(file.path.removeprefix(self._folder), _PATH_WIDTH), "plain"),
                _PATH_WIDTH,
            ),
            Column("Why", lambda file: (file.guess or "the scheduler names it", "muted"), 10, 40),
        ]
        self._list.show(self._files, columns, self._current)

    def action_pick(self) -> None:
        self.answer(self._list.current.path if self._list.current else None)

    on_grid_activated = action_pick
