"""Reads a run's tasks, curves and ranking through the services of the `metrics` command."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from slurmtui.api.arguments import checked_text
from slurmtui.api.reporting import moment, warn
from slurmtui.api.rows import CurvePoint, Ranked, Task, Value, natural
from slurmtui.errors import NotFound, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_report import cause_or_explanation
from slurmtui.model.sweep import Values
from slurmtui.services.jobs.arrays import each_task, is_shared
from slurmtui.services.jobs.lookup import ResolvedJob
from slurmtui.services.metrics.collector import MetricsCollector
from slurmtui.services.metrics.compare import axis_of, finite, merged
from slurmtui.services.metrics.ranking import latest_of_each_task, tasks_without
from slurmtui.services.metrics.reader import MetricsReader, Source
from slurmtui.services.metrics.report import metrics_to_show, rank_all, read_whole
from slurmtui.services.runs.pulled import pulled_folders
from slurmtui.services.workspace import Workspace

_HINT = "Try stderr=True, or name a file."


def checked_source(file: str | None, stderr: bool) -> Source:
    if file is not None and stderr:
        raise UsageError("Both file and stderr were given", hint="Name one source.")
    return Source(None if file is None else checked_text("file", file), stderr)


def checked_names(what: str, names: str | Sequence[str]) -> list[str]:
    return [checked_text(what, name) for name in (names if isinstance(names, list | tuple) else [names])]


def check_choice(what: str, value: object, choices: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        hint = f"Give {' or '.join(map(repr, choices))}."
        raise UsageError(f"{what} cannot be {repr(value)[:80]}", hint=hint)


def check_ranking(metric: str, by: str, best: str | None) -> None:
    checked_text("metric", metric)
    check_choice("by", by, ("last", "best"))
    check_choice("best", best, ("lowest", "highest", None))


class Results:
    """The latest attempt at each task of a run, as one lookup found them."""

    def __init__(self, workspace: Workspace, records: Sequence[Job]) -> None:
        self._workspace = workspace
        self._records = sorted(records, key=lambda job: job.task or 0)
        self.jobs = sorted(
            (task for job in records for task in (each_task(job) if is_shared(job) else [job])),
            key=lambda job: job.task or 0,
        )
        self._ambiguous = _ambiguous(job.parameters or () for job in self.jobs)
        sweeps = {id(job.sweep): job.sweep.sweep for job in records if job.sweep}
        self._quoted = {pair for sweep in sweeps.values() for pair in sweep.quoted}

    @classmethod
    async def find(cls, workspace: Workspace, named: Sequence[ResolvedJob]) -> "Results":
        by_job, _ = await latest_of_each_task(workspace, named)
        for note in dict.fromkeys(note for resolved in named for note in resolved.notes):
            warn(note)
        return cls(workspace, [job for records in by_job for job in records])

    async def tasks(self, source: Source | None) -> list[Task]:
        readers = (await self._read(source)).readers if source else []
        metrics = _last_values(readers)
        folders = await pulled_folders(self._workspace, self.jobs)
        return [
            Task(
                task=job.task,
                ref=job.ref,
                state=job.state,
                parameters=self._typed(job.parameters or ()),
                metrics=metrics.get(job.ref, {}),
                explanation=cause_or_explanation(job),
                exit_code=job.exit_code,
                start=moment(job.start),
                elapsed=job.elapsed,
                folder=folders.get(job.ref),
            )
            for job in self.jobs
        ]

    async def curves(self, source: Source, asked: Sequence[str], over: Sequence[str]) -> list[CurvePoint]:
        collector = await self._read(source, asked)
        wanted = metrics_to_show(collector, asked, over, is_ranking=False, hint=_HINT)
        if collector.is_thinned:
            warn("Long curves are downsampled to evenly spaced points")
        groups = collector.groups(wanted, over)
        axes = {metric: axis_of(groups, metric) for metric in wanted}
        return [
            CurvePoint(
                configuration=group.label,
                parameters=parameters,
                metric=metric,
                axis=axis,
                x=x,
                mean=summary.mean,
                std=summary.spread,
                min=summary.lowest,
                max=summary.highest,
                runs=summary.runs,
            )
            for group in groups
            for parameters in [self._typed(group.parameters)]
            for metric, axis in axes.items()
            for x, summary in merged(group.series_of(metric), axis)
        ]

    async def ranking(
        self, source: Source, asked: str, over: Sequence[str], best: str | None, by: str
    ) -> list[Ranked]:
        collector = await self._read(source, [asked])
        (metric,) = metrics_to_show(collector, [asked], over, is_ranking=True, hint=_HINT)
        for note in tasks_without(collector, metric):
            warn(note)
        entries = rank_all(collector, metric, over, best, by)
        folders = await pulled_folders(self._workspace, [entry.jobs[0] for entry in entries])
        return [
            Ranked(
                rank=position if entry.value.runs else None,
                configuration=entry.group.label,
                parameters=self._typed(entry.group.parameters),
                value=finite(entry.value.mean),
                std=finite(entry.value.spread),
                last=finite(entry.last.mean),
                best=finite(entry.best.mean),
                complete=entry.last.runs == len(entry.jobs)
                and all(job.state is State.COMPLETED for job in entry.jobs),
                remarks=entry.remarks,
                tasks=tuple(job.ref for job in entry.jobs),
                folder=folders.get(entry.jobs[0].ref) if entry.value.runs else None,
            )
            for position, entry in enumerate(entries, 1)
        ]

    async def _read(self, source: Source, wanted: Sequence[str] = ()) -> MetricsCollector:
        """Raises if a file is there and could not be read, as a program would take that for no metrics."""
        collector = await read_whole(self._workspace, self._records, source, wanted)
        if problem := next((each for each in collector.problems if not isinstance(each, NotFound)), None):
            raise problem
        for note in collector.notes:
            warn(note)
        return collector

    def _typed(self, values: Values) -> Mapping[str, Value]:
        return {
            name: text if name in self._ambiguous or (name, text) in self._quoted else natural(text)
            for name, text in values
        }


def _ambiguous(tasks: Iterable[Values]) -> set[str]:
    """Returns the parameters that stay text, because two of their values are one number, as 3.1 and 3.10."""
    first: dict[tuple[str, type, Value], str] = {}
    return {
        name
        for name, text in {pair for values in tasks for pair in values}
        if first.setdefault((name, type(value := natural(text)), value), text) != text
    }


def _last_values(readers: Sequence[MetricsReader]) -> dict[str, dict[str, float]]:
    """Returns by ref the last values that are surely the task's own, so none from a shared file."""
    files = Counter((reader.job.cluster, reader.file.path) for reader in readers if reader.file)
    return {
        reader.job.ref: {
            name: series.last
            for name, series in reader.metrics.series.items()
            if not reader.metrics.is_last_unclear(name)
        }
        for reader in readers
        if reader.file and not reader.file.changed_since and files[reader.job.cluster, reader.file.path] == 1
    }
