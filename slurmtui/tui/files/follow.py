"""Any text file, followed as a log."""

import posixpath
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from slurmtui.config.keys import Scope
from slurmtui.model.job import Job, State
from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.transfers.requests import destination_for
from slurmtui.tui.jobs.pane import Subject
from slurmtui.tui.keys import Hints, bindings_for
from slurmtui.tui.logs.tab import LogTab
from slurmtui.tui.look import keep_end, line
from slurmtui.tui.transfers.desk import TransferDesk
from slurmtui.tui.views import SideView

_FOR_JOBS_ONLY = ("stderr", "pick_log", "pin", "zoom")


class FileLog(LogTab):
    BINDINGS: ClassVar[list[BindingType]] = []

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in (*_FOR_JOBS_ONLY, "save_log")


class FollowView(SideView):
    AUTO_FOCUS = "FileLog"
    BINDINGS: ClassVar[list[BindingType]] = bindings_for("back", "last_error", "refresh", "save_log")
    DEFAULT_CSS = "FollowView FileLog { height: 1fr; }"

    scope = Scope.LOG
    opened_by = "files_view"

    def __init__(
        self,
        monitor: Monitor,
        feed: TableFeed,
        transfers: TransferDesk,
        cluster: Cluster,
        path: str,
        job: Job | None,
    ) -> None:
        super().__init__(monitor, feed, transfers)
        self._cluster, self._path, self._job = cluster, path, job
        self._log = FileLog(transfers)

    @property
    def hints(self) -> Hints:
        return tuple(hint for hint in self._log.hints if hint[0] not in _FOR_JOBS_ONLY)

    def compose(self) -> ComposeResult:
        yield from (self.bars.title, self.bars.tally, self.bars.problems, self._log, self.bars.hints)

    def on_mount(self) -> None:
        # The writer is unknown and may be at work, so to the log it is a job that runs.
        name = posixpath.basename(self._path).replace("[", "(")
        writer = Job(
            cluster=self._cluster.name,
            id=name,
            name=name,
            state=State.RUNNING,
            stdout=self._path,
            stderr=self._path,
        )
        self._log.show_job(Subject(self._cluster, writer, writer))

    def draw_bars(self) -> None:
        super().draw_bars()
        state = self._log.caption[1]
        place = keep_end(f"{self._cluster.name}:{self._path}", self.size.width - len(state) - 4)
        self.bars.tally.show(line(place, bold=True), line(state, "muted"))

    def on_caption_changed(self) -> None:
        self.draw_bars()

    def action_back(self) -> None:
        if not self._log.stop_searching():
            self.dismiss()

    def action_last_error(self) -> None:
        self._log.action_last_error()

    def action_save_log(self) -> None:
        folder = destination_for(
            self.transfers.download_dir, self._cluster, self._job, posixpath.dirname(self._path)
        )
        self.transfers.start(self._cluster, self._path, folder)
