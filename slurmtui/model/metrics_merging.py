"""Compares jobs by their metrics: seeds merged into a mean and a spread, and configurations ranked."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from slurmtui.model.job import Job, State
from slurmtui.model.job_id import short_id
from slurmtui.model.job_report import tally
from slurmtui.model.metrics import Axis, Curve, Series, format_number, shared_axis
from slurmtui.model.sweep import Values, as_words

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


class Standing(NamedTuple):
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


def rank(groups: Sequence[Group], metric: str, *, highest_first: bool) -> list[Standing]:
    """By the mean of the runs' last values. A lucky seed does not lift one that also diverged."""
    standings = []
    for group in groups:
        several = group.series_of(metric)
        last = mean_and_spread([series.last for series in several])
        best = mean_and_spread([series.highest if highest_first else series.lowest for series in several])
        diverged = len(several) - last.runs
        states = tally([each.job for each in group.members if each.job.state is not State.COMPLETED])
        ran = [each for each in group.members if not each.has_not_started]
        counts = {"not finite": diverged, "without it": len(ran) - len(several)}
        counts |= {state.lower().replace("_", " "): count for state, count in states.items()}
        remarks = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        standings.append(Standing(group, last, best if best.runs else mean_and_spread([]), diverged, remarks))

    def order(each: Standing) -> tuple[bool, bool, float]:
        mean = each.last.mean if each.last.runs else 0
        return not each.last.runs, bool(each.diverged), -mean if highest_first else mean

    return sorted(standings, key=order)
