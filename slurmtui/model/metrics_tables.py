"""Metrics as tables, to read or to save as CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from slurmtui.base.text import printable
from slurmtui.model.metrics import format_number
from slurmtui.model.metrics_merging import Group, Standing, Summary, axis_of, mean_and_spread, merged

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


def ranking(standings: Sequence[Standing]) -> list[list[str]]:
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


def ranking_rows(standings: Sequence[Standing], metric: str) -> Iterator[Row]:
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
