"""All that is known of the job, in as many columns as fit."""

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.model.job import Job
from slurmtui.model.job_report import labelled_fields
from slurmtui.model.keys import Scope
from slurmtui.model.text import printable
from slurmtui.tui.jobs.pane import Subject
from slurmtui.tui.widgets.lines import LineView

_LABEL_WIDTH = 15
_COLUMN_WIDTH = 38


class InfoTab(LineView):
    label = "Info"
    scope = Scope.JOBS
    hints: tuple[tuple[str, str], ...] = (("back", "Back"), ("zoom", "Zoom"), ("cancel", "Cancel"))
    placeholder = "A job's details appear here."

    _job: Job | None = None
    _table: tuple[list[tuple[str, str]], ...] = ()

    @property
    def caption(self) -> tuple[str, str]:
        return (self._job.ref if self._job else ""), ""

    @property
    def path(self) -> str | None:
        return self._job.workdir if self._job else None

    def show_job(self, subject: Subject | None) -> None:
        if (job := subject.job if subject else None) != self._job:
            self._job = job
            self.on_resize()

    def reload(self) -> None:
        pass

    def on_resize(self) -> None:
        width = self.scrollable_content_region.width - 1
        self._table = tuple(_lay_out(self._job, width)) if self._job else ()
        self.virtual_size = Size(0, len(self._table))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        if not self._table:
            return self.placeholder_line(y)
        index = y + self.scroll_offset.y
        segments = [Segment(" ", self.rich_style)]
        for label, value in self._table[index] if index < len(self._table) else ():
            segments += [
                Segment(label.ljust(_LABEL_WIDTH), self.tone("muted")),
                Segment(value, self.tone("plain")),
            ]
        return Strip(segments).adjust_cell_length(self.size.width, self.rich_style)


def _lay_out(job: Job, width: int) -> list[list[tuple[str, str]]]:
    """Short values run down columns; long ones follow, wrapped, so that none is cut."""
    fields = [
        (label, printable(value or "-"))
        for label, value in labelled_fields(job)
        if label != "Cluster" and (value or label != "Why")
    ]
    room = _COLUMN_WIDTH - _LABEL_WIDTH
    is_long = {label for label, value in fields if cell_len(value) >= room} | {"WorkDir", "StdOut", "StdErr"}
    short = [(label, set_cell_size(value, room)) for label, value in fields if label not in is_long]
    height = -(-len(short) // max(1, width // _COLUMN_WIDTH))
    table = [short[row::height] for row in range(height)]
    for label, value in fields:
        if label in is_long:
            pieces = chop_cells(value, max(10, width - _LABEL_WIDTH))
            table += [[("" if index else label, piece)] for index, piece in enumerate(pieces)]
    return table
