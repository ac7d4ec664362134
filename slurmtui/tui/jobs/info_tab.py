"""The Info tab: why the job waits or failed, and all its fields, in as many columns as fit."""

import time
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from textual import work
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.base.text import printable
from slurmtui.config.keys import Scope
from slurmtui.errors import ConnectionLost, SlurmtuiError
from slurmtui.model.job import FAILED_STATES, Job
from slurmtui.model.job_report import explain, format_state_counts, labelled_fields
from slurmtui.services.explain import Explainer
from slurmtui.tui.keys import Hints
from slurmtui.tui.pane import Selection
from slurmtui.tui.theme import Tone
from slurmtui.tui.widgets.lines import LineView, wrapped

_LABEL_WIDTH = 15
_COLUMN_WIDTH = 38
_REFRESH_SECONDS = 120


class InfoTab(LineView):
    """The tab with the details of the job under the cursor."""

    label = "Info"
    scope = Scope.JOBS
    hints: Hints = (("back", "Back"), ("zoom", "Zoom"), ("cancel", "Cancel"))
    placeholder = "A job's details appear here."

    def __init__(self, explainer: Explainer, fix_key: str) -> None:
        super().__init__()
        self._explainer = explainer
        self._fix_key = fix_key
        self._selection: Selection | None = None
        self._job: Job | None = None
        self._asked_about: object = None
        self._asked_at = 0.0
        self._awaits_connection = False
        self._why: list[tuple[str, Tone]] = []
        self._events: Sequence[str] = ()
        self._filter_note: list[tuple[str, Tone]] = []
        self._table: list[list[tuple[str, str, Tone]]] = []

    @property
    def caption(self) -> tuple[str, str]:
        return (self._job.ref if self._job else ""), ""

    @property
    def path(self) -> str | None:
        return self._job.workdir if self._job else None

    def show_job(self, selection: Selection | None) -> None:
        job = selection.job if selection else None
        about = job and (job.key, job.state, job.native_state, job.reason, job.note, job.time_limit)
        # The queue moves, but asking for all of it is not for every poll.
        is_stale = (
            selection
            and job
            and job.active
            and time.monotonic() - self._asked_at
            > max(_REFRESH_SECONDS, selection.cluster.config.min_poll_interval)
        )
        filter_note = _filter_note(selection)
        changed = (job, filter_note) != (self._job, self._filter_note)
        self._selection, self._job, self._filter_note = selection, job, filter_note
        if about != self._asked_about:
            self._asked_about, self._why = about, [(why, "plain")] if job and (why := explain(job)) else []
            self._events = ()
            self.reload()
        elif is_stale or (self._awaits_connection and selection and selection.cluster.connected):
            self.reload()
        if changed:
            self.on_resize()

    def reload(self) -> None:
        self._asked_at, self._awaits_connection = time.monotonic(), False
        self._explain(self._selection)

    @work(exclusive=True)
    async def _explain(self, selection: Selection | None) -> None:
        if selection is None:
            return None
        job, first = selection.job, self._why[:1]
        try:
            found = await self._explainer.explain(
                selection.cluster, job, selection.records, lambda text: self._show([*first, (text, "muted")])
            )
        except SlurmtuiError as error:
            self._awaits_connection = isinstance(error, ConnectionLost)
            return self._show([*first, (f"Cannot load more details: {error.title}", "muted")])
        tone: Tone = "bad" if job.never_starts or job.state in FAILED_STATES else "plain"
        lines: list[tuple[str, Tone]] = [(found.headline, tone)] if found.headline else []
        lines += ((text, "plain") for text in found.lines)
        if job.never_starts:
            fix = found.fix.wording("this job") if found.fix else "Submit it again with other options"
            lines.append((f"{self._fix_key}: {fix}", "accent"))
        self._events = found.events
        return self._show(lines)

    def _show(self, why: list[tuple[str, Tone]]) -> None:
        self._why = why
        self.on_resize()

    def on_resize(self) -> None:
        width = self.scrollable_content_region.width - 1
        self._table = _paragraphs("Filtered", self._filter_note, width) + _paragraphs("Why", self._why, width)
        for row in _lay_out(self._job, width) if self._job else ():
            self._table.append([(label, value, "plain") for label, value in row])
        self._table += _paragraphs("Events", [(event, "plain") for event in self._events], width)
        self.virtual_size = Size(0, len(self._table))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        if not self._table:
            return self.placeholder_line(y)
        index = y + self.scroll_offset.y
        segments = [Segment(" ", self.rich_style)]
        for label, value, tone in self._table[index] if index < len(self._table) else ():
            segments += [
                Segment(label.ljust(_LABEL_WIDTH), self.tone("muted")),
                Segment(value, self.tone(tone)),
            ]
        return Strip(segments).adjust_cell_length(self.size.width, self.rich_style)


def _filter_note(selection: Selection | None) -> list[tuple[str, Tone]]:
    """Returns a warning if a filter hides some tasks, lest the rest be taken for the whole job array."""
    if not selection or not selection.unfiltered:
        return []
    return [
        (
            f"Only matching tasks are below. All tasks: {format_state_counts(selection.unfiltered)}",
            "warning",
        )
    ]


def _paragraphs(
    label: str, texts: Sequence[tuple[str, Tone]], width: int
) -> list[list[tuple[str, str, Tone]]]:
    return [
        [("" if index or part else label, piece, tone)]
        for index, (text, tone) in enumerate(texts)
        for part, piece in enumerate(wrapped(printable(text), max(10, width - _LABEL_WIDTH)))
    ]


def _lay_out(job: Job, width: int) -> list[list[tuple[str, str]]]:
    """Returns the job's fields as rows.

    Short values run down columns; long ones follow, wrapped, so that none is cut.
    """
    fields = [
        (label, printable(value or "-"))
        for label, value in labelled_fields(job)
        if label not in ("Cluster", "Why")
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
