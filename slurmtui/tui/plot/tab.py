"""The curves of the job under the cursor, of an array's tasks, or of the marked jobs.

The app's start imports this, so all that reads or draws is imported when it is first needed.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import work
from textual.binding import BindingType
from textual.color import Color
from textual.geometry import Size
from textual.strip import Strip

from slurmtui.config.keys import Scope
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_id import split_id
from slurmtui.model.run import job_folder
from slurmtui.services.jobs.schedule import wait_at_most
from slurmtui.services.workspace import Workspace
from slurmtui.tui.keys import Hints, bindings, key_labels
from slurmtui.tui.pane import CaptionChanged, Selection
from slurmtui.tui.plot.compared import ComparedJobs, RankedRuns
from slurmtui.tui.toasts import toast
from slurmtui.tui.widgets.lines import LineView

if TYPE_CHECKING:
    from slurmtui.services.metrics.collector import MetricsCollector
    from slurmtui.services.metrics.compare import RankedGroup
    from slurmtui.services.metrics.reader import Source
    from slurmtui.tui.plot.chart import Colour, Line, Scene

# New numbers are drawn no more often than this, and take no more than this part of the time.
_MIN_PAUSE, _PAUSE_PER_SECOND_DRAWN = 0.3, 4
_WAIT_FOR_NEW_TASKS = 2
_MAX_CACHED = 3
_CURVES, _RANKED, _REVERSED = range(3)


class PlotTab(LineView):
    """The tab that plots or ranks metrics, and follows them as they are written."""

    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.PLOT)

    scope = Scope.PLOT
    COMPONENT_CLASSES: ClassVar[set[str]] = {"plot--cursor"}
    DEFAULT_CSS = """
    PlotTab > .plot--cursor { background: $foreground 8%; }
    PlotTab:focus > .plot--cursor { background: $primary 30%; }
    """
    placeholder = "Curves of a job's metrics appear here."

    def __init__(self, workspace: Workspace, tasks_beside: Callable[[Job], Sequence[Job]]) -> None:
        super().__init__()
        self.collector: MetricsCollector | None = None
        self._workspace = workspace
        self._compared = ComparedJobs(tasks_beside)
        self._selection_key: object = None
        self._sources: dict[str, Source] = {}
        """The chosen sources by job name, since another run of the same thing writes to the same place."""
        self._collectors: dict[object, MetricsCollector] = {}
        """The recent collectors, so that a look at another job or tab does not mean reading it all again."""
        self._picked: list[str] = []
        self._log = self._drawn_in_part = False
        self._saves_once_read = False
        self._mode = _CURVES
        self._lacking = ""
        self._lines: list[Line] = []
        self._rows: Sequence[RankedGroup] = ()
        self._cursor = 0
        self._by_best = False
        self._outdated, self._redraw_now = asyncio.Event(), asyncio.Event()

    @property
    def hints(self) -> Hints:
        rank = ("rank", ("Rank", "Reverse", "Curves")[self._mode])
        return (
            ("back", "Back"),
            *(
                (("open", "Task"), ("rank_by", "By last" if self._by_best else "By best"))
                if self._rows
                else ()
            ),
            *(("next_metric", "Next"), ("pick_metrics", "Metrics"), rank),
            *(() if self._mode else (("log_scale", "Scale"),)),
            ("plot_source", "Source"),
            *(("export_metrics", "CSV"), ("zoom", "Zoom"), ("links", "Links")),
        )

    @property
    def caption(self) -> tuple[str, str]:
        if (collector := self.collector) is None or (selection := self._compared.selection) is None:
            return "", ""
        readings, count = collector.readers, len(collector.readers)
        is_live = any(reading.job.active and reading.file and not reading.problem for reading in readings)
        once_read = "following" if is_live else ""
        state = f"reading {collector.progress:.0%}" if collector.progress < 1 else once_read
        many = f"{count:,} marked" if selection.marked else f"{count:,} tasks" if count > 1 else ""
        path = self.path.removeprefix(f"{readings[0].job.workdir}/") if self.path else collector.source.file
        return path or "", " · ".join(filter(None, (many, state)))

    @property
    def path(self) -> str | None:
        readings = self.collector.readers if self.collector else []
        return readings[0].file.path if len(readings) == 1 and readings[0].file else None

    def show_job(self, selection: Selection | None) -> None:
        self._compared.selection = selection
        selection_key: object = selection and (selection.job.ref, selection.job.workdir)
        if selection and selection.marked:
            # An array's records change as its tasks start, and the cursor does not matter.
            selection_key = frozenset((job.cluster, split_id(job.id)[0]) for job in selection.marked)
        if self._compared.runs and (
            selection_key != self._selection_key or self._compared.runs.refs != self._compared.run_refs
        ):
            self._compared.runs = None
            self._outdated.set()
        if selection_key != self._selection_key:
            self._selection_key, self._mode, self._lacking, self._saves_once_read = (
                selection_key,
                _CURVES,
                "",
                False,
            )
            self._open()
        elif self.collector:
            self.collector.update_jobs(self._compared.jobs)
            if (lacking := str(self._why_only_a_part())) != self._lacking:
                self._lacking = lacking
                self._outdated.set()

    def reload(self) -> None:
        if self.collector:
            self.collector.retry()
            self._compared.runs = None
            self._redraw()

    def on_resize(self) -> None:
        self._redraw()

    def render_line(self, y: int) -> Strip:
        if not self._lines:
            return self.placeholder_line(y)
        index = y + self.scroll_offset.y
        line = self._lines[index] if index < len(self._lines) else []
        if not self._rows or index != self._cursor_line:
            return Strip([Segment(text, self._style(colour)) for text, colour in line])
        under = Style(bgcolor=self.get_component_rich_style("plot--cursor").bgcolor)
        line = [("▌", "accent"), *line[1:]]
        return Strip([Segment(text, self._style(colour) + under) for text, colour in line])

    @property
    def chosen_task(self) -> Job | None:
        """The best task of the configuration under the ranking's cursor."""
        return self._rows[self._cursor].jobs[0] if self._rows else None

    @property
    def _cursor_line(self) -> int:
        return len(self._lines) - len(self._rows) + self._cursor

    def move(self, lines: int) -> None:
        if not self._rows:
            return super().move(lines)
        self._cursor = max(0, min(self._cursor + lines, len(self._rows) - 1))
        line, top = self._cursor_line, self.scroll_offset.y if self._cursor else 0
        super().move(min(max(top, line - self.page_height + 1), line) - self.scroll_offset.y)
        self.refresh()
        return None

    def action_rank_by(self) -> None:
        if self._mode:
            self._by_best = not self._by_best
            self.move(-self.virtual_size.height)
            self._redraw()

    def action_next_metric(self) -> None:
        self._step(1)

    def action_previous_metric(self) -> None:
        self._step(-1)

    def action_pick_metrics(self) -> None:
        from slurmtui.tui.plot.dialogs import PickMetrics

        if names := self._names_or_warn():
            self.app.push_screen(PickMetrics(names, self._shown(names)), self._pick)

    def action_log_scale(self) -> None:
        self._log = not self._log
        self._redraw()

    def action_rank(self) -> None:
        is_unread = self.collector and (self.collector.progress < 1 or self.collector.is_cut_short)
        if is_unread or self._names_or_warn():
            self._mode = (self._mode + 1) % 3
            self.move(-self.virtual_size.height)
            self._redraw()

    def action_plot_source(self) -> None:
        from slurmtui.tui.plot.dialogs import ask_source

        async def ask(selection: Selection, current: "Source", jobs: Sequence[Job]) -> None:
            if selection.marked:
                job = next((job for job in jobs if job.start), jobs[0])
                selection = Selection(self._workspace.cluster(job.cluster), job, job)
            several = sum(job.task_count for job in jobs) > 1
            if source := await ask_source(self, selection, current, for_several=several):
                self._sources |= dict.fromkeys((job.name for job in jobs), source)
                self._open()

        if self._compared.selection and self.collector:
            self.run_worker(ask(self._compared.selection, self.collector.source, self._compared.jobs))

    def action_export_metrics(self) -> None:
        from slurmtui.services.metrics.compare import merged_rows, ranking_rows
        from slurmtui.tui.plot.dialogs import offer_to_save

        if not (names := self._names_or_warn()) or (collector := self.collector) is None:
            return
        if not self._mode and (collector.is_cut_short or collector.progress < 1):
            toast(self, "Reading every task's full output before saving")
            self._saves_once_read = True
            self._redraw()
            return
        scene, first = self._scene(collector, names), collector.readers[0].job
        folder = job_folder(self._workspace.config.download_dir, first.cluster, first.id)
        notes = list(scene.notes)
        if scene.ranked and (refusal := self._why_not_ranked(collector, scene.metrics[0])):
            toast(self, f"There is no ranking to save.\n{refusal.title}", "warning")
            return
        if scene.ranked:
            name, what = "ranking.csv", f"The ranking by {scene.metrics[0]}"
            rows = partial(ranking_rows, scene.ranking(), scene.metrics[0])
        else:
            name, what = "curves.csv", "The curves of every metric, with seeds merged"
            rows = partial(merged_rows, collector.groups(names), names)
            if collector.is_thinned:
                notes.append("Long ones are downsampled; `slurmtui metrics --csv` keeps more")
        self.run_worker(offer_to_save(self, ".\n".join([what, *notes]) + ".", rows, folder / name))

    def _open(self, *, whole: bool = False) -> None:
        self.workers.cancel_group(self, "plot")
        self.collector = None
        self.move(-self.virtual_size.height)
        if jobs := self._compared.jobs:
            from slurmtui.services.metrics.collector import MOST_JOBS, MetricsCollector
            from slurmtui.services.metrics.reader import Source

            source = self._sources.get(jobs[0].name, Source())
            count = sum(job.task_count for job in jobs[:MOST_JOBS])
            key = (self._selection_key, source, count, frozenset(job.cluster for job in jobs))
            cached = self._collectors.pop(key, None)
            self.collector = (not whole and cached) or MetricsCollector(
                self._workspace, jobs, source, self._metrics_changed, whole=whole
            )
            self._collectors = dict(list(self._collectors.items())[-_MAX_CACHED:]) | {key: self.collector}
            self.collector.update_jobs(jobs)
            if len(jobs) == 1:
                # Another file may have been picked as its log meanwhile.
                self.collector.retry()
            self._redraw()
            self._follow(self.collector)
            self._keep_drawing(self.collector)
        self._show([], f"Reading {self.collector.source}" if self.collector else PlotTab.placeholder)

    @work(group="plot")
    async def _follow(self, collector: "MetricsCollector") -> None:
        await collector.follow()

    @work(group="plot")
    async def _keep_drawing(self, collector: "MetricsCollector") -> None:
        from slurmtui.tui.plot.chart import lay_out

        clock = asyncio.get_running_loop().time
        while True:
            await self._outdated.wait()
            if collector.progress < 1 and self._lines and not self._drawn_in_part:
                # A task that starts would else take the ranking off the screen until it is read.
                self._drawn_in_part = True
                await wait_at_most(_WAIT_FOR_NEW_TASKS, self._redraw_now)
            try:
                found_more = await self._load_whole_runs()
            except SlurmtuiError as error:
                self._show([], str(error))
                self._redraw_now.clear()
                await self._redraw_now.wait()
                continue
            needs_all = self._saves_once_read or (self._mode and not self._why_only_a_part())
            if found_more or (needs_all and collector.is_cut_short):
                self._open(whole=True)
                return
            if self._saves_once_read and collector.progress == 1:
                self._saves_once_read = False
                self.action_export_metrics()
            self._outdated.clear()
            self._redraw_now.clear()
            began, self._drawn_in_part = clock(), collector.progress < 1
            names = collector.names
            if names and self._mode and (refusal := self._why_not_ranked(collector, self._shown(names)[0])):
                self._show([], str(refusal))
            elif names:
                size = self.scrollable_content_region.size
                layout = await asyncio.to_thread(lay_out, self._scene(collector, names), *size)
                self._show(layout.lines, rows=layout.rows)
            elif collector.progress < 1:
                self._show([], f"Reading {collector.source}")
                continue
            else:
                key = key_labels("plot_source", self._workspace.config.keys)[0]
                self._show([], f"{collector.why_empty}\nPress {key} to read another file.")
            pause = max(_MIN_PAUSE, _PAUSE_PER_SECOND_DRAWN * (clock() - began) * bool(self._lines))
            await wait_at_most(pause, self._redraw_now)

    async def _load_whole_runs(self) -> bool:
        """Looks up the latest attempts of each run to be ranked. Returns whether that found other jobs."""
        from slurmtui.services.jobs.lookup import all_found, find_jobs
        from slurmtui.services.metrics.ranking import latest_of_each_task

        if not (self._mode and self._compared.runs is None and (refs := self._compared.run_refs)):
            return False
        self._show([], "Looking up every task of the run")
        found = await latest_of_each_task(self._workspace, all_found(await find_jobs(self._workspace, refs)))
        if refs != self._compared.run_refs or self.collector is None:
            return False
        self._compared.runs = RankedRuns(refs, *found)
        if not self._compared.runs.notes:
            self.collector.update_jobs(self._compared.jobs)
        return bool(self._compared.runs.notes)

    def _scene(self, collector: "MetricsCollector", names: Sequence[str]) -> "Scene":
        from slurmtui.services.metrics.compare import higher_is_better
        from slurmtui.services.metrics.ranking import tasks_without
        from slurmtui.tui.plot.chart import Scene

        shown, notes = self._shown(names), collector.notes
        notes += self._compared.notes(is_ranked=bool(self._mode))
        if self._mode:
            notes += tasks_without(collector, shown[0])
        return Scene(
            collector.groups(shown, not_started=self._mode != _CURVES),
            shown,
            [name for name in names if name not in shown],
            notes,
            log=self._log,
            ranked=self._mode != _CURVES,
            highest_first=higher_is_better(shown[0]) != (self._mode == _REVERSED),
            covers_all=not self._why_not_ranked(collector, shown[0]),
            by_best=self._by_best and self._mode != _CURVES,
        )

    def _why_not_ranked(self, collector: "MetricsCollector", metric: str) -> SlurmtuiError | None:
        from slurmtui.services.metrics.ranking import why_not_ranked

        return self._why_only_a_part() or why_not_ranked(collector, metric)

    def _why_only_a_part(self) -> SlurmtuiError | None:
        return self._compared.why_only_a_part(is_ranked=bool(self._mode))

    def _show(self, lines: "list[Line]", placeholder: str = "", rows: "Sequence[RankedGroup]" = ()) -> None:
        # The cursor stays on its configuration as the ranks change, unless it is on the winner.
        label = self._rows[self._cursor].group.label if self._rows and self._cursor else None
        self._rows = rows
        self._cursor = next((index for index, row in enumerate(rows) if row.group.label == label), 0)
        if (lines, placeholder) != (self._lines, self.placeholder):
            self._lines, self.placeholder = lines, placeholder
            self.virtual_size = Size(0, len(lines))
            self.refresh()
        self.post_message(CaptionChanged())

    def _style(self, colour: "Colour") -> Style:
        from slurmtui.tui.plot.chart import DARK_THEME, FAINT, LIGHT_THEME

        if isinstance(colour, str):
            return self.tone(colour)
        full = Color.parse((DARK_THEME if self.app.current_theme.dark else LIGHT_THEME)[colour % FAINT])
        faded = full.blend(self.background_colors[1], 0.45 * (colour >= FAINT))
        return self.tone("plain") + Style(color=faded.rich_color)

    def _metrics_changed(self) -> None:
        self._outdated.set()
        if self._drawn_in_part and self.collector and self.collector.progress == 1:
            self._redraw_now.set()

    def _redraw(self) -> None:
        """Redraws without the usual pause, as the user is waiting."""
        self._outdated.set()
        self._redraw_now.set()

    def _shown(self, names: Sequence[str]) -> list[str]:
        return [name for name in self._picked if name in names] or [names[0]]

    def _names_or_warn(self) -> list[str]:
        if not (names := self.collector.names if self.collector else []):
            toast(self, "No metrics have been found")
        return names

    def _step(self, step: int) -> None:
        if names := self._names_or_warn():
            self._pick([names[(names.index(self._shown(names)[0]) + step) % len(names)]])

    def _pick(self, names: list[str] | None) -> None:
        if names:
            self._picked, self._mode = names, min(self._mode, _RANKED)
            self._redraw()
