"""Compares jobs by their metrics: seeds merged into a mean and a spread, and configurations ranked."""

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
from slurmtui.model.sweep import Values, as_words
from slurmtui.services.metrics.series import Axis, Curve, Series, format_number, shared_axis

_SEED = re.compile(r"(?i)(.*[_-])?seed([_-].*)?|rep(eat|licate|etition)?")
_HIGHER_IS_BETTER = re.compile(
    r"(?i)(?<![a-z])(acc|accuracy|auc|auroc|bleu|dice|f1|m?iou|map|precision|psnr|r2|recall|returns?|rewards?"
    r"|rouge|score|ssim|success|throughput|top)(?![a-z])"
)


class Member(NamedTuple):
    job: Job
    series: Mapping[str, Series]
    has_not_started: bool = False


class Group(NamedTuple):
    """One configuration with all its seeds, or else one job."""

    label: str
    parameters: Values
    members: list[Member]

    def series_of(self, metric: str) -> list[Series]:
        return [each.series[metric] for each in self.members if metric in each.series]

    def part_with(self, metric: str) -> str:
        """Such as " (2 of 3)", for a mean that only some of the runs went into."""
        count = len(self.series_of(metric))
        return f" ({count} of {len(self.members)})" if 0 < count < len(self.members) else ""


class Summary(NamedTuple):
    """Of the finite values among some. `spread` is their sample standard deviation, and None for one."""

    mean: float
    spread: float | None
    lowest: float
    highest: float
    runs: int

    def __str__(self) -> str:
        return format_number(self.mean) + ("" if self.spread is None else f" ± {self.spread:.2g}")


class RankedGroup(NamedTuple):
    group: Group
    last: Summary
    best: Summary
    diverged: int
    """Runs whose last value is NaN or infinite."""
    remarks: str


def group_runs(members: Sequence[Member], seeds: Collection[str] = ()) -> list[Group]:
    """`seeds` names the parameters to merge over. By default their names tell."""
    several_names = len({each.job.name for each in members}) > 1
    groups: dict[object, Group] = {}
    for member in members:
        job = member.job
        key, kept = configuration_of(job, seeds)
        label = (as_words(kept) or "all seeds") if job.parameters else short_id(job.ref)
        group = Group(f"{label} {job.name}" if several_names else label, kept, [])
        groups.setdefault((key, kept), group).members.append(member)
    return list(groups.values())


def configuration_of(job: Job, seeds: Collection[str] = ()) -> tuple[object, Values]:
    """What the jobs that are merged have in common: their name, and their parameters but for the seeds."""
    kept = tuple(
        (name, value)
        for name, value in job.parameters or ()
        if not (name in seeds if seeds else _SEED.fullmatch(name))
    )
    return job.name if job.parameters else job.key, kept


def mean_and_spread(values: Sequence[float]) -> Summary:
    finite = [value for value in values if math.isfinite(value)]
    if not finite:
        odd = values[0] if values else math.nan
        return Summary(odd, None, odd, odd, 0)
    count, lowest, highest = len(finite), min(finite), max(finite)
    # Divided first, as a run that diverges reaches numbers whose sum or square overflows.
    mean = min(highest, max(lowest, sum(value / count for value in finite)))
    spread = math.hypot(*(value - mean for value in finite)) / math.sqrt(count - 1) if count > 1 else None
    return Summary(mean, spread, lowest, highest, count)


def axis_of(groups: Sequence[Group], metric: str) -> Axis:
    return shared_axis([series for group in groups for series in group.series_of(metric)])


def merged(several: Sequence[Series], axis: Axis) -> Iterator[tuple[float, Summary]]:
    """At the places of the run that got furthest. Another counts only where it has been."""
    curves = [series.curve(axis) for series in several]
    for place, _ in max(curves, key=lambda curve: (curve[-1][0], len(curve)), default=[]):
        values = [_value_at(curve, place) for curve in curves if curve[0][0] <= place <= curve[-1][0]]
        yield place, mean_and_spread(values)


def _value_at(curve: Curve, place: float) -> float:
    index = bisect_left(curve, place, key=lambda point: point[0])
    if curve[index][0] == place:
        return curve[index][1]
    (start, before), (end, after) = curve[index - 1 : index + 1]
    part = (place - start) / (end - start)
    return before * (1 - part) + after * part


def higher_is_better(metric: str) -> bool:
    """A guess from its name."""
    return bool(_HIGHER_IS_BETTER.search(metric)) and not re.search("(?i)loss|err", metric)


def rank(groups: Sequence[Group], metric: str, *, highest_first: bool) -> list[RankedGroup]:
    """By the mean of the runs' last values. A lucky seed does not lift one that also diverged."""
    standings = []
    for group in groups:
        several = group.series_of(metric)
        last = mean_and_spread([series.last for series in several])
        best = mean_and_spread([series.highest if highest_first else series.lowest for series in several])
        diverged = len(several) - last.runs
        states = count_states([each.job for each in group.members if each.job.state is not State.COMPLETED])
        ran = [each for each in group.members if not each.has_not_started]
        counts = {"not finite": diverged, "without it": len(ran) - len(several)}
        counts |= {state.lower().replace("_", " "): count for state, count in states.items()}
        remarks = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        standings.append(
            RankedGroup(group, last, best if best.runs else mean_and_spread([]), diverged, remarks)
        )

    def order(each: RankedGroup) -> tuple[bool, bool, float]:
        mean = each.last.mean if each.last.runs else 0
        return not each.last.runs, bool(each.diverged), -mean if highest_first else mean

    return sorted(standings, key=order)


# Metrics as tables, to read or to save as CSV.

Row = Sequence[str | float | None]

_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def overview(groups: Sequence[Group], metrics: Sequence[str]) -> list[list[str]]:
    rows = [["Run", "Metric", "Last", "Lowest", "Highest", "Points", "Not finite"]]
    for group in groups:
        for metric in metrics:
            if several := group.series_of(metric):
                ends = mean_and_spread([end for each in several for end in (each.lowest, each.highest)])
                last = f"{mean_and_spread([each.last for each in several])}{group.part_with(metric)}"
                rows.append(
                    [
                        *(group.label, metric, last),
                        *(format_number(end) if ends.runs else "-" for end in (ends.lowest, ends.highest)),
                        str(sum(each.count for each in several)),
                        str(sum(each.not_finite for each in several)),
                    ]
                )
    return rows


def ranking(standings: Sequence[RankedGroup]) -> list[list[str]]:
    return [["#", "Configuration", "Last", "Best", "Runs", "Remarks"]] + [
        [
            str(place) if each.last.runs else "-",
            each.group.label,
            str(each.last) if each.last.runs or each.diverged else "-",
            str(each.best) if each.best.runs else "-",
            str(each.last.runs + each.diverged),
            each.remarks,
        ]
        for place, each in enumerate(standings, 1)
    ]


def merged_rows(groups: Sequence[Group], metrics: Sequence[str]) -> Iterator[Row]:
    names = _parameter_names(groups)
    yield _heading(["run"], names, ["metric", "axis", "x", "mean", "std", "min", "max", "runs"])
    axes = {metric: axis_of(groups, metric) for metric in metrics}
    for group in groups:
        which = _which(group, names)
        for metric, axis in axes.items():
            for place, summary in merged(group.series_of(metric), axis):
                yield [*which, metric, axis, place, *summary]


def ranking_rows(standings: Sequence[RankedGroup], metric: str) -> Iterator[Row]:
    names = _parameter_names([each.group for each in standings])
    yield _heading(
        ["rank", "run"], names, ["metric", "mean", "std", "min", "max", "runs", "best_mean", "remarks"]
    )
    for place, each in enumerate(standings, 1):
        last: Summary | Row = each.last if each.last.runs or each.diverged else [None] * 4 + [0]
        best = each.best.mean if each.best.runs else None
        yield [
            place if each.last.runs else None,
            *_which(each.group, names),
            metric,
            *last,
            best,
            each.remarks,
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
    """A parameter that has the name of another column gets `param_` before it."""
    fixed, columns = {*before, *after}, list(before)
    for name in parameters:
        column = name
        while column in fixed or column in columns or (column != name and column in parameters):
            column = f"param_{column}"
        columns.append(column)
    return [*columns, *after]


def _parameter_names(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name, _ in group.parameters))


def _which(group: Group, names: Sequence[str]) -> list[str | None]:
    return [group.label, *map(dict(group.parameters).get, names)]


# Saves a table of metrics on this machine.


class AlreadyThere(ActionFailed):
    """Replacing the file takes the person's word."""


def save_table(rows: Iterable[Row], typed: str, *, overwrite: bool) -> Path:
    """The file gets its name only when it is whole. This blocks, so call it in a thread."""
    if not typed.strip() or "\0" in typed:
        raise UsageError("No file was named", hint="Give a path, such as results.csv.")
    try:
        path = Path(os.path.realpath(os.path.expanduser(typed)))
    except OSError:
        raise ActionFailed(
            f"Cannot write {typed}", "The current folder no longer exists.", "Give the whole path."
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
        raise ActionFailed(f"Cannot write {path}", error.strerror or "", "Name another place.") from None
    return path
