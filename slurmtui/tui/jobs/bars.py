"""The lines above and below the grid."""

from collections.abc import Mapping, Sequence

from textual.content import Content
from textual.widgets import Static

from slurmtui.model.job import Job
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.services.jobs.table import JobTable
from slurmtui.tui.jobs import status
from slurmtui.tui.keys import Hints, key_labels
from slurmtui.tui.look import key_hints, line
from slurmtui.tui.transfers.desk import TransferDesk
from slurmtui.tui.widgets.bar import Bar
from slurmtui.tui.widgets.title import Title

GRID_HINTS: Hints = (
    *(
        ("submit", "Submit"),
        ("cancel", "Cancel"),
        ("download", "Download"),
        ("log", "Log"),
        ("files", "Files"),
    ),
    *(
        ("filter", "Filter"),
        ("info", "Info"),
        ("mark", "Mark"),
        ("preset", "Active/failed"),
        ("columns", "Sort"),
        ("shell", "Shell"),
        ("rerun", "Rerun"),
        ("last_error", "Last error"),
    ),
)
MARK_HINTS: Hints = (
    *(("cancel", "Cancel"), ("hold", "Hold/release"), ("requeue", "Requeue"), ("back", "Unmark")),
    *(("signal", "Signal"), ("time_limit", "Time limit"), ("copy", "Copy ids")),
)
FILTER_HINTS: Hints = (("open", "Keep"), ("back", "Clear"))


class Bars:
    def __init__(self, keys: Mapping[str, str], view: str, transfers: TransferDesk) -> None:
        self.title, self.tally, self.hints = Title(id="title"), Bar(id="tally"), Bar(id="hints")
        self._view = view
        self._transfers = transfers
        self.problems = Static(id="problems")
        self.brief_problems = False
        self.changes_with_time = False
        self._keys = keys
        self._shown_problems = Content()
        self.problems.display = False

    def key(self, action: str) -> str:
        return key_labels(action, self._keys)[0]

    def show_clusters(self, snapshots: Sequence[Snapshot], width: int) -> None:
        self.changes_with_time = any(each.health is not Health.LIVE for each in snapshots)
        names = {
            "jobs_view": "Jobs",
            "files_view": "Files",
            "transfers_view": "Transfers",
            "nodes_view": "Nodes",
        }
        names["transfers_view"] += f" {self._transfers.progress}".rstrip()
        views = {action: f"{self.key(action)} {name}" for action, name in names.items()}
        self.title.show_views(views, self._view, width, lambda room: status.badges(snapshots, room))
        problems = status.problem_lines(snapshots, self.key("refresh"), brief=self.brief_problems)
        if not problems.is_same(self._shown_problems):
            self._shown_problems = problems
            self.problems.display = bool(problems)
            self.problems.update(problems)

    def show_tally(self, table: JobTable, alone: Job | None, preset: str, ending: Content) -> None:
        """`alone` is the job whose pane fills the screen."""
        parts = [line(f"{table.marked_count:,} marked", "accent", bold=True)] if table.marks else []
        if table.filter:
            only = "" if preset == "all" else f"{preset}: "
            parts.append(line(f"{only}{table.matching:,} of {table.counts.total():,}", "accent"))
        left = status.job_line(alone) if alone else status.tally_line(table.counts)
        self.tally.show(left, line(" · ", "muted").join([*parts, ending]))

    def show_hints(self, hints: Hints, width: int) -> None:
        """As many as fit."""
        always = key_hints((self.key("help"), "Help"), (self.key("quit"), "Quit"))
        labelled = [(self.key(action), label) for action, label in hints]
        while (
            labelled
            and sum(len(key) + len(label) + 3 for key, label in labelled) > width - always.cell_length - 2
        ):
            labelled.pop()
        self.hints.show(key_hints(*labelled), always)
