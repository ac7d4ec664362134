"""Lays out the Plot tab: charts with their legend, or a ranking.

The result is lines of coloured text, so that a thread can do it without touching a widget.
"""

import math
import re
import threading
from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from slurmtui.base.text import printable
from slurmtui.services.metrics.compare import Group, RankedGroup, axis_of, merged, rank, ranking
from slurmtui.services.metrics.series import Axis, Curve, format_number
from slurmtui.tui.compat import unlimited_plot
from slurmtui.tui.theme import Tone, keep_end

Colour = Tone | int
"""A tone of the theme, or the number of a curve's colour."""
Line = list[tuple[str, Colour]]

# Okabe and Ito's colours, which the colour-blind can tell apart, with darker ones for a light theme.
DARK_THEME = ("#56b4e9", "#e69f00", "#2fc79b", "#e58fc0", "#f0e442", "#ff7043")
LIGHT_THEME = ("#0072b2", "#b86e00", "#00805d", "#b0508a", "#7a7400", "#c43c00")
FAINT = len(DARK_THEME)
"""The offset that makes a colour's number its faint version, used for the spread around a mean."""
_SGR_CODE = re.compile(r"\x1b\[([0-9;]*)m")
_FIRST_CODE = 100
# plotext keeps some of its state in modules.
_PLOTEXT_LOCK = threading.Lock()
_MIN_CHART_SIZE = (36, 7)


def fitted(line: Line, width: int) -> Line:
    """Returns the line cut or padded to exactly this width, with remote text made printable."""
    result: Line = []
    for text, colour in line:
        text = printable(text)
        if cell_len(text) > width:
            return [*result, (set_cell_size(text, width - 1) + "…", colour)] if width > 0 else result
        result.append((text, colour))
        width -= cell_len(text)
    return [*result, (" " * width, "plain")]


def is_drawable(value: float, *, log: bool) -> bool:
    return math.isfinite(value) and (value > 0 or not log)


def draw_chart(curves: Sequence[tuple[int, Curve]], width: int, height: int, *, log: bool) -> list[Line]:
    """Returns one chart, drawn by plotext, or no lines if there is nothing to draw.

    Each curve has its colour, and later ones lie on top. plotext is given only numbers between 0 and 1, and
    no remote text.
    """
    scale = math.log10 if log else float
    values = [scale(value) for _, curve in curves for _, value in curve if is_drawable(value, log=log)]
    if not values:
        return []
    low, high = min(values), max(values)
    start, end = min(curve[0][0] for _, curve in curves), max(curve[-1][0] for _, curve in curves)
    ticks = _y_ticks(low, high, height - 2, log=log)
    labels = _labels([10 ** min(tick, 308) for tick in ticks] if log else ticks)
    room = width - max(map(len, labels)) - 1
    with _PLOTEXT_LOCK:
        plot = unlimited_plot()
        plot.theme("clear")
        plot.plotsize(width, height)
        plot.xaxes(True, False)
        plot.yaxes(True, False)
        plot.xlim(0, 1)
        plot.ylim(0, 1)
        plot.yticks([_fraction(tick, low, high) for tick in ticks], labels)
        positions = _x_ticks(start, end, room)
        plot.xticks([_fraction(x, start, end) for x in positions], _x_labels(positions))
        for colour, curve in curves:
            for drawable, points in groupby(curve, lambda point: is_drawable(point[1], log=log)):
                if drawable:
                    parts = [(_fraction(x, start, end), _fraction(scale(y), low, high)) for x, y in points]
                    xs, ys = zip(*_outline(parts, 2 * room), strict=True)
                    draw = plot.scatter if colour >= FAINT or len(xs) == 1 else plot.plot
                    marker = "•" if len(curve) == 1 else "braille"
                    draw(xs, ys, marker=marker, color=_FIRST_CODE + colour)
        text = plot.build()
    return [_parse_colours(line) for line in text.split("\n")[:height]]


def _fraction(value: float, low: float, high: float) -> float:
    # Halved, so that the difference cannot overflow.
    span = high / 2 - low / 2
    return (value / 2 - low / 2) / span if span else 0.5


def _outline(points: Curve, columns: int) -> Curve:
    """Returns the first, last, lowest and highest point of each column of dots, as no other shows."""
    kept: Curve = []
    for _, group in groupby(points, lambda point: int(point[0] * columns)):
        within = list(group)
        extremes = (pick(within, key=lambda point: point[1]) for pick in (min, max))
        kept += sorted({within[0], within[-1], *extremes})
    return kept


def _y_ticks(low: float, high: float, rows: int, *, log: bool) -> list[float]:
    """Returns round numbers where at least two fit, and otherwise the two ends."""
    most = max(2.0, min(rows - 1, rows / 4 + 3))
    if not log:
        ticks = _round_numbers(low, high, (high - low) / most)
    elif high - low >= most / 3:
        ticks = _round_numbers(low, high, max(1, (high - low) / most))
    else:
        powers = range(math.floor(low), math.ceil(high))
        steps = (power + math.log10(factor) for power in powers for factor in (1, 2, 5))
        ticks = [tick for tick in steps if low <= tick <= high]
    return ticks if len(ticks) > 1 else sorted({low, high})


def _round_numbers(start: float, end: float, min_gap: float) -> list[float]:
    if not max(1e-300, abs(end) * 1e-9) < min_gap < 1e300:
        return []
    unit = 10.0 ** math.floor(math.log10(min_gap))
    gap = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= min_gap)
    return [gap * index for index in range(math.ceil(start / gap), math.floor(end / gap) + 1)]


def _labels(ticks: Sequence[float]) -> list[str]:
    """Formats the ticks with as many digits as are needed to tell them apart."""
    for digits in range(3, 10):
        labels = [format_number(tick) if 1e3 <= abs(tick) < 1e7 else f"{tick:.{digits}g}" for tick in ticks]
        if len(set(labels)) == len(labels):
            break
    return labels


def _x_ticks(start: float, end: float, room: int) -> list[float]:
    min_gap = max((end - start) / max(2, room / 10), end - start >= 1)
    return _round_numbers(start, end, min_gap) or [start]


def _x_labels(positions: Sequence[float]) -> list[str]:
    size, suffix = (1e6, "M") if positions[-1] >= 1e6 else (1e3, "k") if positions[-1] >= 1e4 else (1, "")
    return [f"{x / size:.7g}{suffix}" if x else "0" for x in positions]


def _parse_colours(text: str) -> Line:
    first, *rest = _SGR_CODE.split(text)
    line: Line = [(first, "muted")]
    for code, run in zip(rest[::2], rest[1::2], strict=True):
        colour: Colour = int(code[5:]) - _FIRST_CODE if code.startswith("38;5;") else "muted"
        line += [(run, colour)] if run else []
    return line


class Scene(NamedTuple):
    """All that the Plot tab draws: the groups of jobs, their metrics, and the display options."""

    groups: Sequence[Group]
    metrics: Sequence[str]
    """The metrics to draw. The first one ranks the groups."""
    others: Sequence[str]
    notes: Sequence[str]
    log: bool
    ranked: bool
    highest_first: bool
    covers_all: bool
    """Whether every task is included. If not, no group may be called better than another."""
    by_best: bool = False

    def ranking(self) -> list[RankedGroup]:
        return rank(self.groups, self.metrics[0], highest_first=self.highest_first, by_best=self.by_best)


class Layout(NamedTuple):
    """The Plot tab's lines."""

    lines: list[Line]
    rows: Sequence[RankedGroup] = ()
    """What its last lines stand for, if it is a ranking."""


def lay_out(scene: Scene, width: int, height: int) -> Layout:
    """Lays out the ranking table, or the charts with their legend."""
    width = max(width - 1, 20)
    ranked = scene.ranking()
    if not scene.covers_all:
        indexes = {id(group): index for index, group in enumerate(scene.groups)}
        ranked.sort(key=lambda item: (not item.last.runs, indexes[id(item.group)]))
    notes: list[Line] = [[(" · ".join(scene.notes), "warning")]] if scene.notes else []
    if notes and cell_len(notes[0][0][0]) > width:
        notes = [[(note, "warning")] for note in scene.notes]
    if scene.ranked:
        order = "highest" if scene.highest_first else "lowest"
        title: Line = [
            (scene.metrics[0], "accent"),
            (f"  {order} first, by the mean of the {'best' if scene.by_best else 'last'} values", "muted"),
        ]
        lines = [title, *notes, *_table(ranked, width, by_best=scene.by_best)]
    else:
        lines = [*_with_legend(scene, ranked, width, height - len(notes)), *notes]
    return Layout([[(" ", "plain"), *fitted(line, width)] for line in lines], ranked if scene.ranked else ())


def _table(ranked: Sequence[RankedGroup], width: int, *, by_best: bool) -> list[Line]:
    rows = [[printable(cell) for cell in row] for row in ranking(ranked)]
    if not any(item.remarks for item in ranked):
        rows[0][-1] = ""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths[1] = max(min(widths[1], 20), widths[1] - max(0, sum(widths) + 2 * len(widths) - width))
    tones: list[Tone] = ["muted", "plain", "plain", "muted", "muted", "muted", "warning"]
    if by_best:
        tones[2:4] = "muted", "plain"
    return [
        [
            part
            for cell, size, tone in zip(row, widths, tones, strict=True)
            for part in (*fitted([(cell, tone if index else "muted")], size), ("  ", tone))
        ][:-1]
        for index, row in enumerate(rows)
    ]


def _with_legend(scene: Scene, ranked: Sequence[RankedGroup], width: int, height: int) -> list[Line]:
    height = max(height, _MIN_CHART_SIZE[1] - 1)
    shown = ranked[: min(FAINT, height - 2)]
    # Colours go by the jobs' order, so that two curves do not swap theirs as they cross.
    order = [id(group) for group in scene.groups if any(group is item.group for item in shown)]
    groups = {order.index(id(item.group)): item.group for item in shown}
    if len(ranked) == 1 and len(groups[0].members) == 1:
        return _charts(scene, groups, width, height)
    values = [_last_value(item) + item.group.part_with(scene.metrics[0]) for item in shown]
    value_width = max(map(len, values))
    labels = _distinct_labels(shown, ranked)
    label_width = max(6, min(max(map(cell_len, labels)), width * 2 // 5 - value_width - 4))
    has_spread = any(len(group.members) > 1 for group in groups.values())
    legend: list[Line] = [[(f"last {scene.metrics[0]}" + (", mean ± std" if has_spread else ""), "muted")]]
    for colour, item, label, value in zip(groups, shown, labels, values, strict=True):
        name = fitted([(keep_end(label, label_width), "plain")], label_width)
        legend.append([("━ ", colour), *name, (f"  {value}", "warning" if item.diverged else "muted")])
    if len(ranked) > len(shown):
        some = f"{len(shown)} of {len(ranked)}"
        legend.append([(f"the best {some}" if scene.covers_all else f"{some}, unranked", "muted")])
    longest = max(len(entry[0][0]) for entry in legend)
    room = width - max(label_width + value_width + 4, min(width // 3, longest)) - 2
    nothing: Line = []
    return [
        [*fitted(chart, room), ("  ", "plain"), *entry]
        for chart, entry in zip_longest(_charts(scene, groups, room, height), legend, fillvalue=nothing)
    ]


def _last_value(ranked: RankedGroup) -> str:
    if ranked.last.runs:
        return f"{ranked.last} +NaN" if ranked.diverged else str(ranked.last)
    return str(ranked.last) if ranked.diverged else "-"


def _distinct_labels(shown: Sequence[RankedGroup], ranked: Sequence[RankedGroup]) -> list[str]:
    """Returns the groups' labels without the parameters that all share."""
    shared = set.intersection(*(set(item.group.parameters) for item in ranked)) if ranked[1:] else set()
    labels = [f" {item.group.label} " for item in shown]
    for name, value in shared:
        labels = [label.replace(f" {name}={value} ", " ", 1) for label in labels]
    return [printable(label.strip()) for label in labels]


def _charts(scene: Scene, groups: Mapping[int, Group], width: int, height: int) -> list[Line]:
    """Returns a chart for each metric, as their scales differ. Those that do not fit are scrolled to."""
    count = len(scene.metrics)
    stacked = max(1, height // (2 * _MIN_CHART_SIZE[1]))
    columns = max(1, min(math.ceil(count / stacked), (width + 2) // (_MIN_CHART_SIZE[0] + 2)))
    rows = math.ceil(count / columns)
    size = ((width + 2) // columns - 2, max(min(height, _MIN_CHART_SIZE[1]), height // rows))
    lines: list[Line] = []
    for first in range(0, count, columns):
        charts = [_chart(scene, groups, metric, *size) for metric in scene.metrics[first : first + columns]]
        for parts in zip(*charts, strict=True):
            lines.append([run for part in parts for run in (*fitted(part, size[0]), ("  ", "plain"))][:-1])
    return lines


def _chart(scene: Scene, by_colour: Mapping[int, Group], metric: str, width: int, height: int) -> list[Line]:
    """Returns one metric's chart. The first group, which is the best, lies on top."""
    groups = list(by_colour.values())
    axis = axis_of(groups, metric)
    means: list[tuple[int, Curve]] = []
    spreads: list[tuple[int, Curve]] = []
    for colour, group in reversed(list(by_colour.items())):
        several = group.series_of(metric)
        if len(several) == 1:
            means.append((colour, several[0].curve(axis, extremes=True)))
        elif several:
            points = list(merged(several, axis))
            means.append((colour, [(x, stats.mean) for x, stats in points]))
            for side in (-1, 1):
                edge = [
                    (x, stats.mean + side * stats.spread) for x, stats in points if stats.spread is not None
                ]
                spreads += [(colour + FAINT, edge)] if edge else []
    lines = draw_chart([*spreads, *means], width, height - 1, log=scene.log)
    if not lines:
        drawable = "above zero and finite" if scene.log else "finite"
        why = f"No value is {drawable}." if means else "These jobs do not report it."
        lines = [[], [(f"  {why}", "muted")]]
    below_zero = any(math.isfinite(y) and not is_drawable(y, log=scene.log) for _, c in means for _, y in c)
    title = _title(scene, groups, metric, axis, below_zero=below_zero)
    if len(scene.metrics) == 1 and scene.others and width - sum(cell_len(text) for text, _ in title) > 16:
        title.append(("   also " + ", ".join(scene.others), "muted"))
    return [title, *lines, *[[]] * height][:height]


def _title(scene: Scene, groups: Sequence[Group], metric: str, axis: Axis, *, below_zero: bool) -> Line:
    several = [series for group in groups for series in group.series_of(metric)]
    title: Line = [(metric, "accent")]
    if len(several) == 1 == len(groups):
        title.append((f" {format_number(several[0].last)}", "plain"))
    along = "in the order printed" if axis == "reading" else f"by {axis}"
    title.append((f"  {along}, log scale" if scene.log else f"  {along}", "muted"))
    if not_finite := sum(series.not_finite for series in several):
        title.append((f"  {not_finite:,} NaN or inf", "warning"))
    if below_zero:
        title.append(("  ≤ 0 left out", "warning"))
    if len(several) == 1 and several[0].stride > 1:
        title.append((f"  {several[0].count:,} points", "muted"))
    return title
