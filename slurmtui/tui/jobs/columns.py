"""What each column of the job grid shows for a row."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter

from msgspec.structs import replace
from rich.cells import cell_len

from slurmtui.base.text import printable
from slurmtui.base.units import format_age, format_duration
from slurmtui.model.columns import COLUMNS, Sort
from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_id import in_array, short_id
from slurmtui.model.job_report import where_or_why
from slurmtui.model.run_key import RunKey, array_key
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.model.sweep import Values, format_parameters
from slurmtui.services.jobs.run_row import RunRow
from slurmtui.services.jobs.table import JobTable
from slurmtui.tui.jobs.shorten import Arguments, Names, Parameters
from slurmtui.tui.theme import STATE_LOOKS, STATE_TALLY, Cell, keep_end
from slurmtui.tui.widgets.grid import Column

_GAUGE_CELLS = 6
_FOLDER_WIDTH = 24
_WIDEST_TEXT = 200
_ENOUGH_TEXT = 60
_GIVE_WAY_IF_ALL_ALIKE = {"cluster", "gpus", "partition", "submitted"}


class Cells:
    """Builds the job grid's columns, and formats their cells."""

    def __init__(self, table: JobTable) -> None:
        self._table = table
        self.snapshots: Mapping[str, Snapshot] = {}
        self.forwarded: Sequence[tuple[Job, int]] = ()
        self._names = Names(())
        self._arguments = Arguments(())
        self._sweeps: dict[RunKey, Parameters] = {}

    def columns(self, rows: Sequence[Job], switched: Mapping[str, bool], sort: Sort) -> list[Column[Job]]:
        """Returns the columns, sized for these rows. One that the user chose stays even if it is empty."""
        self._compare(rows)
        columns = []
        for key, spec in self._specs().items():
            is_chosen = switched.get(key) or key == sort.column
            if not (is_chosen or switched.get(key, COLUMNS[key].shown_by_default)):
                continue
            texts = {spec.cell(row)[0] for row in rows}
            if rows and not (is_chosen or any(texts)):
                continue
            title = COLUMNS[key].title + (("▼" if sort.descending else "▲") if key == sort.column else "")
            column = replace(_sized(spec, title, texts), key=key)
            if is_chosen:
                column = replace(column, drop_order=0)
            elif key in _GIVE_WAY_IF_ALL_ALIKE and len(texts) == 1:
                column = replace(column, gives_way=True)
            columns.append(column)
        # The user may have hidden all but the empty ones.
        return columns or self.columns((), switched, sort) if rows else columns

    def _compare(self, rows: Sequence[Job]) -> None:
        sweeps: dict[RunKey, list[Values]] = {}
        self._arguments = Arguments(job for job in rows if not in_array(job.id))
        names = set()
        for job in rows:
            if job.parameters and in_array(job.id):
                sweeps.setdefault(self._sweep_key(job), []).append(job.parameters)
            else:
                names.add(printable(self._name(job)[0]))
        self._names = Names(names)
        self._sweeps = {key: Parameters(tasks) for key, tasks in sweeps.items()}

    def _sweep_key(self, task: Job) -> RunKey:
        return run.key if (run := self._table.run_above(task)) else array_key(task)

    def _specs(self) -> dict[str, Column[Job]]:
        """Returns the columns without titles. One that can grow gets less than `width` if that is enough."""
        spec = partial(Column[Job], "")
        return {
            "cluster": spec(self._cluster, width=10, widest=24),
            "id": spec(self._id, width=14, widest=24),
            "name": spec(
                self._name, width=18 if self._sweeps else 12, widest=60, cell_within=self._name_within
            ),
            "state": spec(self._state, width=11),
            "elapsed": spec(self._elapsed, width=8, right=True, drop_order=1),
            "limit": spec(self._limit, width=_GAUGE_CELLS, drop_order=3),
            "gpus": spec(_number("gpus"), width=4, right=True, drop_order=4),
            "cpus": spec(_number("cpus"), width=4, right=True, drop_order=1),
            "nodes": spec(_number("node_count"), width=5, right=True, drop_order=1),
            "partition": spec(lambda job: (job.partition or "", "muted"), width=9, drop_order=6),
            "submitted": spec(_ago("submit"), width=9, right=True, drop_order=5),
            "started": spec(_ago("start"), width=8, right=True, drop_order=1),
            "ended": spec(_ago("end"), width=8, right=True, drop_order=1),
            "exit": spec(_number("exit_code"), width=4, right=True, drop_order=1),
            "folder": spec(_folder, width=_FOLDER_WIDTH, drop_order=1),
            "why": spec(self._ports_and_why, width=14, widest=_WIDEST_TEXT),
        }

    def margin(self, job: Job) -> str:
        """Returns the mark and the fold arrow that precede a row."""
        table, run = self._table, self._table.run_at(job)
        fold = " " if run is None else "▾" if run.key in table.opened else "▸"
        if not table.marks:
            return f" {fold} "
        return ("*" if table.is_marked(job) else "+" if table.is_marked_in_part(job) else " ") + fold + " "

    def _is_fresh(self, job: Job) -> bool:
        run = self._table.tasks_at(job)
        snapshots = (self.snapshots[cluster] for cluster in (run.clusters if run else [job.cluster]))
        return all(snapshot.health is Health.LIVE and not snapshot.remembered for snapshot in snapshots)

    def _is_earlier(self, job: Job) -> bool:
        run = self._table.run_above(job)
        return bool(run and run.is_earlier(job))

    def _cluster(self, job: Job) -> Cell:
        run = self._table.tasks_at(job)
        return "+".join(run.clusters) if run else job.cluster, "muted" if self._is_fresh(job) else "warning"

    def _id(self, job: Job) -> Cell:
        if run := self._table.tasks_at(job):
            return run.label, "plain"
        if self._is_earlier(job):
            return f" ↳ {short_id(job.id)}", "muted"
        return (f" {short_id(job.id)}", "muted") if self._table.run_above(job) else (job.id, "plain")

    def _name(self, job: Job) -> Cell:
        """Returns the name and the arguments that differ, or for a task, under that name, its parameters."""
        if not in_array(job.id):
            return self._arguments.label(job), "plain"
        return format_parameters(job.parameters) if job.parameters else job.name, "plain"

    def _name_within(self, job: Job, width: int) -> Cell:
        if job.parameters and in_array(job.id):
            sweep = self._sweeps.get(self._sweep_key(job)) or Parameters([job.parameters])
            return sweep.shorten(job.parameters, width), "plain"
        return self._names.shorten(printable(self._name(job)[0]), width), "plain"

    def _state(self, job: Job) -> Cell:
        label, tone = STATE_LOOKS[job.state]
        if job.held and not self._table.tasks_at(job):
            label = "‖ Held"
        if self._is_earlier(job):
            return label, "muted"
        return (f"◌{label[1:]}", "muted") if job.active and not self._is_fresh(job) else (label, tone)

    def _seconds_run(self, job: Job) -> float | None:
        if job.start is None or job.elapsed is None:
            return None
        polled_at = self.snapshots[job.cluster].polled_at
        # With the connection down, nobody knows that it still runs, so its clock stops.
        if job.state is State.RUNNING and polled_at and self._is_fresh(job):
            return job.elapsed + max(0, time.time() - polled_at)
        return job.elapsed

    def _elapsed(self, job: Job) -> Cell:
        seconds = self._seconds_run(job)
        if seconds is None:
            return "", "plain"
        text = f"{seconds // 86400:.0f}d {seconds % 86400 // 3600:.0f}h" if seconds >= 86400 else None
        return text or format_duration(seconds), "plain" if job.active else "muted"

    def _limit(self, job: Job) -> Cell:
        seconds = self._seconds_run(job)
        if job.state is not State.RUNNING or seconds is None or not job.time_limit:
            return "", "plain"
        used = min(1, seconds / job.time_limit)
        filled = round(used * _GAUGE_CELLS)
        return "▰" * filled + "▱" * (_GAUGE_CELLS - filled), "warning" if used > 0.9 else "muted"

    def _ports_and_why(self, row: Job) -> Cell:
        """Returns where or why, after the ports that are forwarded from the job or from its tasks."""
        text, tone = self._why(row)
        if not self.forwarded:
            return text, tone
        run = self._table.run_at(row)
        ports = [
            str(port)
            for job, port in self.forwarded
            if (self._table.run_of(job) is run if run else job.ref == row.ref)
        ]
        if not ports:
            return text, tone
        return f"⇄ {', '.join(dict.fromkeys(ports))}  {text}", "accent" if tone == "muted" else tone

    def _why(self, job: Job) -> Cell:
        if run := self._table.tasks_at(job):
            return _task_counts(run)
        text = where_or_why(job)
        if self._is_earlier(job):
            return text, "muted"
        if (run := self._table.run_at(job) or self._table.run_above(job)) and run.is_rerun(job):
            text = f"rerun: {text}" if text else "rerun"
        return text, "bad" if job.never_starts or job.state in FAILED_STATES else "muted"


def _sized(spec: Column[Job], title: str, texts: set[str]) -> Column[Job]:
    if not spec.widest:
        return replace(spec, title=title, width=max(spec.width, len(title)))
    longest = max(cell_len(printable(text[: spec.widest])) for text in (title, *texts))
    # The reason also takes what is left over, since the cause of a failure is found later.
    widest = spec.widest if spec.widest == _WIDEST_TEXT else min(longest, spec.widest)
    width = max(len(title), min(longest, spec.width))
    return replace(spec, title=title, width=width, widest=widest, enough=min(longest, widest, _ENOUGH_TEXT))


def _task_counts(run: RunRow) -> Cell:
    counts = {label: sum(run.counts[state] for state in states) for label, states, _ in STATE_TALLY}
    # Failures first, as a narrow screen cuts the rest.
    is_failing = run.is_failing
    labels = sorted(counts, key="failed".__ne__) if is_failing else counts
    parts = [f"{counts[label]:,} {label}" for label in labels if counts[label]]
    if run.summary.state is State.UNKNOWN and not run.counts[State.UNKNOWN]:
        parts.append("maybe more tasks")
    if run.whole is not run:
        parts.append(f"of {run.whole.counts.total():,}")
    elif run.rerun_count:
        parts.append(f"{run.rerun_count:,} rerun")
    text = ", ".join(parts)
    is_one_record = run.whole is run and len(run.records) == 1
    if (run.unlisted or is_one_record) and (why := where_or_why((run.unlisted or run.records)[0])):
        text += f": {why}"
    return text, "bad" if is_failing or run.summary.never_starts else "muted"


def _number(field: str) -> Callable[[Job], Cell]:
    value = attrgetter(field)
    return lambda job: ("" if value(job) is None else str(value(job)), "plain")


def _ago(field: str) -> Callable[[Job], Cell]:
    def cell(job: Job) -> Cell:
        if (moment := getattr(job, field)) is None:
            return "", "muted"
        age = time.time() - moment
        return "just now" if age < 60 else f"{format_age(age)} ago", "muted"

    return cell


def _folder(job: Job) -> Cell:
    return keep_end(job.workdir or "", _FOLDER_WIDTH), "muted"
