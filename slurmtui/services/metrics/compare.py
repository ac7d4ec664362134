"""Compares jobs by their metrics: merges seeds, ranks configurations, and makes tables and CSV files."""

import csv
import io
import math
import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slurmtui.base.files import atomic_write
from slurmtui.base.text import printable
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import short_id
from slurmtui.model.job_report import count_states
from slurmtui.model.sweep import Values, format_parameters
from slurmtui.services.metrics.series import Axis, Curve, Series, format_number, shared_axis

_SEED = re.compile(r"(?i)(.*[_-])?seed([_-].*)?|rep(eat|licate|etition)?")
_HIGHER_IS_BETTER = re.compile(
    r"(?i)(?<![a-z])(acc|accuracy|auc|auroc|bleu|dice|f1|m?iou|map|precision|psnr|r2|recall|returns?|rewards?"
    r"|rouge|score|ssim|success|throughput|top)(?![a-z])"
)

Row = Sequence[str | float | None]

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Member(NamedTuple):
    """One job of a group, with its series by metric name."""

    job: Job
    series: Mapping[str, Series]
    has_not_started: bool = False


class Group(NamedTuple):
    """One configuration with all its seeds, or else one job."""

    label: str
    parameters: Values
    members: list[Member]

    def series_of(self, metric: str) -> list[Series]:
        return [member.series[metric] for member in self.members if metric in member.series]

    def part_with(self, metric: str) -> str:
        """Returns a suffix such as " (2 of 3)" if only some of the runs have the metric."""
        count = len(self.series_of(metric))
        return f" ({count} of {len(self.members)})" if 0 < count < len(self.members) else ""


class Summary(NamedTuple):
    """Statistics of the finite values. `spread` is their sample standard deviation, and None for one."""

    mean: float
    spread: float | None
    lowest: float
    highest: float
    runs: int

    def __str__(self) -> str:
        return format_number(self.mean) + ("" if self.spread is None else f" ± {self.spread:.2g}")


class RankedGroup(NamedTuple):
    """A group with the statistics of its runs' last and best values."""

    group: Group
    last: Summary
    best: Summary
    diverged: int
    """The number of runs whose last value is NaN or infinite."""
    remarks: str
    value: Summary
    """What it is ranked by: `last` or `best`."""
    jobs: list[Job]
    """Its tasks, the best first."""


def group_runs(members: Sequence[Member], seeds: Collection[str] = ()) -> list[Group]:
    """Groups the jobs by configuration. `seeds` names the parameters to merge over, or they are guessed."""
    several_names = len({member.job.name for member in members}) > 1
    groups: dict[object, Group] = {}
    for member in members:
        job = member.job
        key, parameters = configuration_of(job, seeds)
        label = (format_parameters(parameters) or "all seeds") if job.parameters else short_id(job.ref)
        group = Group(f"{label} {job.name}" if several_names else label, parameters, [])
        groups.setdefault((key, parameters), group).members.append(member)
    return list(groups.values())


def configuration_of(job: Job, seeds: Collection[str] = ()) -> tuple[object, Values]:
    """Returns what merged jobs have in common: their name, and their parameters except the seeds."""
    parameters = tuple(
        (name, value)
        for name, value in job.parameters or ()
        if not (name in seeds if seeds else _SEED.fullmatch(name))
    )
    return job.name if job.parameters else job.key, parameters


def mean_and_spread(values: Sequence[float]) -> Summary:
    finite = [value for value in values if math.isfinite(value)]
    if not finite:
        non_finite = values[0] if values else math.nan
        return Summary(non_finite, None, non_finite, non_finite, 0)
    count, lowest, highest = len(finite), min(finite), max(finite)
    # Divided first, as a run that diverges reaches numbers whose sum or square overflows.
    mean = min(highest, max(lowest, sum(value / count for value in finite)))
    spread = math.hypot(*(value - mean for value in finite)) / math.sqrt(count - 1) if count > 1 else None
    return Summary(mean, spread, lowest, highest, count)


def axis_of(groups: Sequence[Group], metric: str) -> Axis:
    return shared_axis([series for group in groups for series in group.series_of(metric)])


def merged(all_series: Sequence[Series], axis: Axis) -> Iterator[tuple[float, Summary]]:
    """Yields each x of the run that got furthest, with the summary of the runs that cover that x."""
    curves = [series.curve(axis) for series in all_series]
    for x, _ in max(curves, key=lambda curve: (curve[-1][0], len(curve)), default=[]):
        values = [_value_at(curve, x) for curve in curves if curve[0][0] <= x <= curve[-1][0]]
        yield x, mean_and_spread(values)


def _value_at(curve: Curve, x: float) -> float:
    index = bisect_left(curve, x, key=lambda point: point[0])
    if curve[index][0] == x:
        return curve[index][1]
    (start, before), (end, after) = curve[index - 1 : index + 1]
    part = (x - start) / (end - start)
    return before * (1 - part) + after * part


def higher_is_better(metric: str) -> bool:
    """Guesses from a metric's name whether higher values are better."""
    return bool(_HIGHER_IS_BETTER.search(metric)) and not re.search("(?i)loss|err", metric)


def rank(
    groups: Sequence[Group], metric: str, *, highest_first: bool, by_best: bool = False
) -> list[RankedGroup]:
    """Sorts the groups by the mean of their runs' last values, or of the best that each reached.

    By the last, a group with a diverged run comes after the others.
    """
    sign = -1 if highest_first else 1

    def best_of(series: Series) -> float:
        return series.highest if highest_first else series.lowest

    def member_order(member: Member) -> float:
        series = member.series.get(metric)
        value = math.nan if series is None else best_of(series) if by_best else series.last
        return sign * value if math.isfinite(value) else math.inf

    ranked = []
    for group in groups:
        all_series = group.series_of(metric)
        last = mean_and_spread([series.last for series in all_series])
        best = mean_and_spread([best_of(series) for series in all_series])
        best, diverged = best if best.runs else mean_and_spread([]), len(all_series) - last.runs
        jobs = [member.job for member in sorted(group.members, key=member_order)]
        remarks = _remarks(group, metric, diverged)
        ranked.append(RankedGroup(group, last, best, diverged, remarks, best if by_best else last, jobs))

    def order(entry: RankedGroup) -> tuple[bool, bool, float]:
        mean = entry.value.mean if entry.value.runs else 0
        return not entry.value.runs, bool(entry.diverged) and not by_best, sign * mean

    return sorted(ranked, key=order)


def _remarks(group: Group, metric: str, diverged: int) -> str:
    states = count_states([member.job for member in group.members if member.job.state is not State.COMPLETED])
    ran = [member for member in group.members if not member.has_not_started]
    counts = {"NaN or inf": diverged, f"did not report {metric}": len(ran) - len(group.series_of(metric))}
    counts |= {state.lower().replace("_", " "): count for state, count in states.items()}
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


# Tables, to print or to save as CSV


def overview(groups: Sequence[Group], metrics: Sequence[str]) -> list[list[str]]:
    """Returns a table with a row for each group and metric."""
    rows = [["Run", "Metric", "Last", "Lowest", "Highest", "Points", "NaN or inf"]]
    for group in groups:
        for metric in metrics:
            if all_series := group.series_of(metric):
                ends = mean_and_spread(
                    [end for series in all_series for end in (series.lowest, series.highest)]
                )
                last = f"{mean_and_spread([series.last for series in all_series])}{group.part_with(metric)}"
                rows.append(
                    [
                        *(group.label, metric, last),
                        *(format_number(end) if ends.runs else "-" for end in (ends.lowest, ends.highest)),
                        str(sum(series.count for series in all_series)),
                        str(sum(series.not_finite for series in all_series)),
                    ]
                )
    return rows


def ranking(ranked: Sequence[RankedGroup]) -> list[list[str]]:
    """Returns the ranking as a table to print. Of a configuration's tasks it names the best."""
    return [["#", "Configuration", "Last", "Best", "Runs", "Task", "Remarks"]] + [
        [
            str(position) if entry.value.runs else "-",
            entry.group.label,
            str(entry.last) if entry.last.runs or entry.diverged else "-",
            str(entry.best) if entry.best.runs else "-",
            str(entry.last.runs + entry.diverged),
            short_id(entry.jobs[0].ref),
            entry.remarks,
        ]
        for position, entry in enumerate(ranked, 1)
    ]


def ranking_json(ranked: Sequence[RankedGroup]) -> list[dict[str, object]]:
    return [
        _group_json(entry.group)
        | {
            "value": finite(entry.value.mean),
            "std": finite(entry.value.spread),
            "last": finite(entry.last.mean),
            "best": finite(entry.best.mean),
            "best_task": entry.jobs[0].ref if entry.value.runs else None,
            "remarks": entry.remarks,
        }
        for entry in ranked
    ]


def overview_json(groups: Sequence[Group], metrics: Sequence[str]) -> list[dict[str, object]]:
    """Returns an object for each group and metric."""
    return [
        _group_json(group)
        | {
            "metric": metric,
            "last": finite(mean_and_spread([series.last for series in all_series]).mean),
            "lowest": finite(mean_and_spread([series.lowest for series in all_series]).lowest),
            "highest": finite(mean_and_spread([series.highest for series in all_series]).highest),
            "points": sum(series.count for series in all_series),
        }
        for group in groups
        for metric in metrics
        if (all_series := group.series_of(metric))
    ]


def _group_json(group: Group) -> dict[str, object]:
    return {"parameters": dict(group.parameters), "tasks": [member.job.ref for member in group.members]}


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def merged_rows(groups: Sequence[Group], metrics: Sequence[str]) -> Iterator[Row]:
    """Yields the CSV rows of each group's merged curves."""
    names = _parameter_names(groups)
    yield _heading(["run"], names, ["metric", "axis", "x", "mean", "std", "min", "max", "runs"])
    axes = {metric: axis_of(groups, metric) for metric in metrics}
    for group in groups:
        label_cells = _label_cells(group, names)
        for metric, axis in axes.items():
            for x, summary in merged(group.series_of(metric), axis):
                yield [*label_cells, metric, axis, x, *summary]


def ranking_rows(ranked: Sequence[RankedGroup], metric: str) -> Iterator[Row]:
    """Yields the CSV rows of the ranking."""
    names = _parameter_names([entry.group for entry in ranked])
    yield _heading(
        ["rank", "run"], names, ["metric", "mean", "std", "min", "max", "runs", "best_mean", "remarks"]
    )
    for position, entry in enumerate(ranked, 1):
        last: Summary | Row = entry.last if entry.last.runs or entry.diverged else [None] * 4 + [0]
        best = entry.best.mean if entry.best.runs else None
        yield [
            position if entry.value.runs else None,
            *_label_cells(entry.group, names),
            metric,
            *last,
            best,
            entry.remarks,
        ]


def csv_lines(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: str | float | None) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        # A spreadsheet would take -inf for a formula too.
        return "-1e999" if value == -math.inf else f"{value:.15g}"
    text = printable(value)
    if _PLAIN_NUMBER.fullmatch(text):
        return text
    # After a semicolon too, where a spreadsheet splits in much of Europe.
    return re.sub(r'(^|;)(?=[\s"]*[-=+@])', r"\1'", text)


def _heading(before: Sequence[str], parameters: Sequence[str], after: Sequence[str]) -> list[str]:
    """Returns the column names. A parameter that has the name of another column gets `param_` before it."""
    fixed, columns = {*before, *after}, list(before)
    for name in parameters:
        column = name
        while column in fixed or column in columns or (column != name and column in parameters):
            column = f"param_{column}"
        columns.append(column)
    return [*columns, *after]


def _parameter_names(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name, _ in group.parameters))


def _label_cells(group: Group, names: Sequence[str]) -> list[str | None]:
    return [group.label, *map(dict(group.parameters).get, names)]


class AlreadyThere(ActionFailed):
    """The file exists, and replacing it needs the user's confirmation."""


def save_table(rows: Iterable[Row], typed: str, *, overwrite: bool) -> Path:
    """Saves the rows as a CSV file on this machine, atomically. This blocks, so call it in a thread."""
    if not typed.strip() or "\0" in typed:
        raise UsageError("No file was named", hint="Give a path, such as results.csv.")
    try:
        path = Path(os.path.realpath(os.path.expanduser(typed)))
    except OSError:
        raise ActionFailed(
            f"Cannot write {typed}", "The current folder no longer exists.", "Give an absolute path."
        ) from None
    try:
        if typed.endswith("/") or (path.exists() and not path.is_file()):
            raise UsageError(f"{path} is not a regular file", hint="Name a file, such as results.csv.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, mode=0o666, overwrite=overwrite) as file:
            file.writelines(line.encode() for line in csv_lines(rows))
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_file():
            raise AlreadyThere(
                f"{path} already exists", hint="Name another file, or add --overwrite."
            ) from None
        raise ActionFailed(f"Cannot write {path}", error.strerror or "", "Choose another folder.") from None
    return path
