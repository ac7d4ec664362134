"""The dialog that asks which of several files is a job's log."""

from collections.abc import Sequence

from slurmtui.model.job import Job
from slurmtui.services.logs.locate import LocatedLog
from slurmtui.tui.dialogs.questions import Pick
from slurmtui.tui.theme import keep_end
from slurmtui.tui.widgets.grid import Column

_PATH_WIDTH = 38


class PickLog(Pick[LocatedLog]):
    """The files, each with why it may be the log."""

    hints = (("Enter", "Pick and remember"), ("Esc", "Close"))

    def __init__(self, job: Job, files: Sequence[LocatedLog], current: str | None) -> None:
        super().__init__(lambda file: file.path)
        self.heading = f"Which is the log of {job.ref}?"
        self._folder = f"{job.workdir}/"
        self._files = files
        self._current = current

    def on_mount(self) -> None:
        columns: list[Column[LocatedLog]] = [
            Column(
                "File",
                lambda file: (keep_end(file.path.removeprefix(self._folder), _PATH_WIDTH), "plain"),
                _PATH_WIDTH,
            ),
            Column("Why", lambda file: (file.guess or "reported by the scheduler", "muted"), 10, 40),
        ]
        self.offer(self._files, columns, self._current)
