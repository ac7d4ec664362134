"""The dialog that picks one job of a run, for a key that takes only one."""

from textual.app import ComposeResult
from textual.widgets import Static

from slurmtui.model.job import Job
from slurmtui.model.job_report import where_or_why
from slurmtui.services.jobs.run_row import RunRow
from slurmtui.tui.dialogs.questions import Pick
from slurmtui.tui.theme import keep_end, paragraph
from slurmtui.tui.widgets.grid import Column

_FOLDER_WIDTH = 40


class PickJob(Pick[Job]):
    """The dialog that asks which job of a run is meant."""

    DEFAULT_CSS = "PickJob #frame { width: 96%; max-width: 90; }"

    def __init__(self, heading: str, run: RunRow) -> None:
        super().__init__(lambda job: job.ref)
        self.heading = heading
        self._run = run

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        if self._run.unlisted:
            yield Static(paragraph(f"Not offered: {where_or_why(self._run.unlisted[0])}", "muted"))

    def on_mount(self) -> None:
        jobs = self._run.jobs
        columns: list[Column[Job]] = [
            Column("Job", lambda job: (job.ref, "plain"), max(len(job.ref) for job in jobs)),
            Column("State", lambda job: (job.state.replace("_", " ").capitalize(), "muted"), 13),
            Column(
                "Folder", lambda job: (keep_end(job.workdir or "", _FOLDER_WIDTH), "muted"), _FOLDER_WIDTH
            ),
        ]
        self.offer(jobs, columns, self._run.summary.ref)
