"""The Info tab: why the job waits or failed, then its fields, with sections side by side where they fit."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest

from msgspec.structs import replace
from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from textual import work
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.base.text import printable
from slurmtui.config.keys import Scope
from slurmtui.errors import ConnectionLost, SlurmtuiError
from slurmtui.model.job import FAILED_STATES, Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.job_info import Section, headline, sections
from slurmtui.model.job_report import cause_or_explanation, format_state_counts
from slurmtui.model.launch import Launch
from slurmtui.model.pool import is_worker
from slurmtui.model.run_key import array_key
from slurmtui.services.explain import Explainer
from slurmtui.services.workspace import Workspace
from slurmtui.tui.keys import Hints
from slurmtui.tui.pane import Selection
from slurmtui.tui.theme import Cell, Tone
from slurmtui.tui.widgets.lines import LineView, wrapped

_GAP = 3
_REFRESH_SECONDS = 120
_MOST_LAUNCHES = 500

_Line = list[Cell]


class InfoTab(LineView):
    """The tab with the details of the job under the cursor."""

    scope = Scope.JOBS
    hints: Hints = (("back", "Back"), ("zoom", "Zoom"))
    placeholder = "A job's details appear here."

    def __init__(self, workspace: Workspace, explainer: Explainer, fix_key: str) -> None:
        super().__init__()
        self._explainer = explainer
        self._workspace = workspace
        self._note_of = workspace.run_notes.of
        self._attempts: list[Section] = []
        self._launches: dict[object, Launch] = {}
        self._fix_key = fix_key
        self._selection: Selection | None = None
        self._job: Job | None = None
        self._asked_about: object = None
        self._asked_at = 0.0
        self._awaits_connection = False
        self._why: str | None = None
        self._facts: list[Cell] = []
        self._events: Sequence[str] = ()
        self._shown: object = None
        self._lines: list[_Line] = []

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
        shown = selection and (
            job,
            selection.unfiltered,
            selection.cluster.home,
            self._note_of(selection.writer),
        )
        changed = shown != self._shown
        self._selection, self._job, self._shown = selection, job, shown
        if about != self._asked_about:
            self._asked_about, self._why, self._facts, self._events = about, None, [], ()
            self._attempts = []
            self.reload()
        elif is_stale or (self._awaits_connection and selection and selection.cluster.connected):
            self.reload()
        if changed:
            self.on_resize()

    def reload(self) -> None:
        self._asked_at, self._awaits_connection = time.monotonic(), False
        self._explain(self._selection)
        self._find_launch(self._selection)
        self._find_attempts(self._selection)

    @work(exclusive=True, group="attempts")
    async def _find_attempts(self, selection: Selection | None) -> None:
        from slurmtui.model.attempt_list import attempts_sections
        from slurmtui.services.jobs.lookup import ResolvedJob
        from slurmtui.services.runs.attempts import attempt_history

        if selection is None or is_worker(selection.writer):
            return
        if not selection.cluster.connected:
            self._awaits_connection = True
            return
        job = selection.writer if selection.records else selection.job
        named = ResolvedJob(selection.cluster, parent_id_of(job.id) if selection.records else job.id, [job])
        found = await attempt_history(self._workspace, named, is_whole=not selection.records)
        self._attempts = attempts_sections(*found)
        self.on_resize()

    @work(exclusive=True, group="launch")
    async def _find_launch(self, selection: Selection | None) -> None:
        from slurmtui.services.runs.launch import launch_of

        if selection is None or (key := _launch_key(selection)) in self._launches:
            return
        if len(self._launches) > _MOST_LAUNCHES:
            self._launches.clear()
        # The explanation says so if the cluster cannot be asked.
        with suppress(SlurmtuiError):
            self._launches[key] = await launch_of(selection.cluster, _own_record(selection))
            self.on_resize()

    @work(exclusive=True)
    async def _explain(self, selection: Selection | None) -> None:
        if selection is None:
            return None
        job = selection.job
        try:
            found = await self._explainer.explain(
                selection.cluster,
                job,
                selection.records_on_cluster,
                lambda text: self._show([(text, "muted")]),
            )
        except SlurmtuiError as error:
            self._awaits_connection = isinstance(error, ConnectionLost)
            return self._show([(f"Cannot load more details: {error.title}", "muted")])
        facts: list[Cell] = [(text, "plain") for text in found.lines]
        if job.never_starts:
            fix = found.fix.wording("this job") if found.fix else "Submit it again with other options"
            facts.append((f"{self._fix_key}: {fix}", "accent"))
        self._why, self._events = found.headline, found.events
        return self._show(facts)

    def _show(self, facts: list[Cell]) -> None:
        self._facts = facts
        self.on_resize()

    def on_resize(self) -> None:
        width = max(20, self.scrollable_content_region.width - 1)
        self._lines = self._lay_out(self._selection, width) if self._selection else []
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()

    def _lay_out(self, selection: Selection, width: int) -> list[_Line]:
        job = selection.job
        tone: Tone = "bad" if job.never_starts or job.state in FAILED_STATES else "plain"
        first = (headline(job, self._why or cause_or_explanation(job), selection.records), tone)
        lines = _paragraphs([*_filter_note(selection), first, *_cluster_note(selection)], width)
        lines += ([("  ", "plain"), *fact] for fact in _paragraphs(self._facts, width - 2))
        launch = self._launches.get(_launch_key(selection)) or Launch(command=job.command)
        launch = replace(launch, note=self._note_of(selection.writer))
        groups = self._attempts + sections(job, selection.cluster.home, self._events, launch)
        blocks = [_block(section, width) for section in groups]
        return lines + _side_by_side(blocks, width)

    def render_line(self, y: int) -> Strip:
        if not self._lines:
            return self.placeholder_line(y)
        index = y + self.scroll_offset.y
        cells = self._lines[index] if index < len(self._lines) else []
        segments = [Segment(" ", self.rich_style), *(Segment(text, self.tone(tone)) for text, tone in cells)]
        return Strip(segments).adjust_cell_length(self.size.width, self.rich_style)


def _own_record(selection: Selection) -> Job:
    """Returns a record of the job whose id is shown, as a run's other jobs may have had other code."""
    key = array_key(selection.job)
    records = chain([selection.writer], selection.records)
    return next((job for job in records if array_key(job) == key), selection.writer)


def _launch_key(selection: Selection) -> object:
    """Returns what a launch is cached by. Accounting may not have a job yet that was just submitted."""
    job = _own_record(selection)
    return (job.key, job.state, job.command)


def _filter_note(selection: Selection) -> list[Cell]:
    """Returns a warning if a filter hides some tasks, lest the rest be taken for the whole job array."""
    if not selection.unfiltered:
        return []
    counts = format_state_counts(selection.unfiltered)
    return [(f"Only matching tasks are below. All tasks: {counts}", "warning")]


def _cluster_note(selection: Selection) -> list[Cell]:
    if len({task.cluster for task in selection.records}) < 2:
        return []
    return [
        (
            f"Details and Usage cover only its tasks on {selection.job.cluster}.",
            "muted",
        )
    ]


def _paragraphs(texts: Sequence[Cell], width: int) -> list[_Line]:
    return [[(piece, tone)] for text, tone in texts for piece in wrapped(printable(text), width)]


def _block(section: Section, width: int) -> list[_Line]:
    """Returns a section's lines. A long value is wrapped, so that none is cut."""
    indent = max(len(label) + 2 if label else 0 for label, _ in section.rows)
    lines: list[_Line] = [[(section.title, "accent")]]
    for label, value in section.rows:
        text = printable(value)
        pieces = chop_cells(text, width - indent) if label else wrapped(text, width - indent)
        for index, piece in enumerate(pieces):
            lines.append([(("" if index else label).ljust(indent), "muted"), (piece, "plain")])
    return lines


def _side_by_side(blocks: Sequence[list[_Line]], width: int) -> list[_Line]:
    """Returns the blocks in bands, each of as many as fit and under a blank line."""
    bands: list[list[_Line]] = []
    for block in blocks:
        start = _widest(bands[-1]) + _GAP if bands else width
        if start + _widest(block) > width:
            bands.append(block)
            continue
        bands[-1] = [
            [*left, (" " * (start - _widest([left])), "plain"), *right]
            for left, right in zip_longest(bands[-1], block, fillvalue=_Line())
        ]
    return [line for band in bands for line in ([], *band)]


def _widest(lines: Sequence[_Line]) -> int:
    return max(sum(cell_len(text) for text, _ in line) for line in lines)
