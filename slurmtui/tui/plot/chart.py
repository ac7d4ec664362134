"""One chart, drawn by plotext. It is given only numbers between 0 and 1, and no remote text."""

import math
import re
import threading
from collections.abc import Sequence
from itertools import groupby

from slurmtui.services.metrics.series import Curve, format_number
from slurmtui.tui.compat import unlimited_plot
from slurmtui.tui.plot.ink import FAINT, Ink, Line

_COLOUR = re.compile(r"\x1b\[([0-9;]*)m")
_FIRST_CODE = 100
# plotext keeps some of its state in modules.
_ONE_AT_A_TIME = threading.Lock()


def is_drawable(value: float, *, log: bool) -> bool:
    return math.isfinite(value) and (value > 0 or not log)


def draw_chart(curves: Sequence[tuple[int, Curve]], width: int, height: int, *, log: bool) -> list[Line]:
    """Each curve has its colour, and later ones lie on top. With nothing to draw, there are no lines."""
    scale = math.log10 if log else float
    values = [scale(value) for _, curve in curves for _, value in curve if is_drawable(value, log=log)]
    if not values:
        return []
    low, high = min(values), max(values)
    start, end = min(curve[0][0] for _, curve in curves), max(curve[-1][0] for _, curve in curves)
    ticks = _y_ticks(low, high, height - 2, log=log)
    labels = _labels([10 ** min(tick, 308) for tick in ticks] if log else ticks)
    room = width - max(map(len, labels)) - 1
    with _ONE_AT_A_TIME:
        plot = unlimited_plot()
        plot.theme("clear")
        plot.plotsize(width, height)
        plot.xaxes(True, False)
        plot.yaxes(True, False)
        plot.xlim(0, 1)
        plot.ylim(0, 1)
        plot.yticks([_part(tick, low, high) for tick in ticks], labels)
        places = _x_ticks(start, end, room)
        plot.xticks([_part(place, start, end) for place in places], _short(places))
        for colour, curve in curves:
            for drawable, points in groupby(curve, lambda point: is_drawable(point[1], log=log)):
                if drawable:
                    parts = [(_part(x, start, end), _part(scale(y), low, high)) for x, y in points]
                    xs, ys = zip(*_outline(parts, 2 * room), strict=True)
                    draw = plot.scatter if colour >= FAINT or len(xs) == 1 else plot.plot
                    marker = "•" if len(curve) == 1 else "braille"
                    draw(xs, ys, marker=marker, color=_FIRST_CODE + colour)
        text = plot.build()
    return [_inked(line) for line in text.split("\n")[:height]]


def _part(value: float, low: float, high: float) -> float:
    # Halved, so that the difference cannot overflow.
    span = high / 2 - low / 2
    return (value / 2 - low / 2) / span if span else 0.5


def _outline(points: Curve, columns: int) -> Curve:
    """Of the points in one column of dots, only the ends and the extremes show."""
    kept: Curve = []
    for _, group in groupby(points, lambda point: int(point[0] * columns)):
        within = list(group)
        extremes = (pick(within, key=lambda point: point[1]) for pick in (min, max))
        kept += sorted({within[0], within[-1], *extremes})
    return kept


def _y_ticks(low: float, high: float, rows: int, *, log: bool) -> list[float]:
    """Round numbers where at least two fit, and otherwise the ends."""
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


def _round_numbers(start: float, end: float, least_gap: float) -> list[float]:
    if not max(1e-300, abs(end) * 1e-9) < least_gap < 1e300:
        return []
    unit = 10.0 ** math.floor(math.log10(least_gap))
    gap = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least_gap)
    return [gap * index for index in range(math.ceil(start / gap), math.floor(end / gap) + 1)]


def _labels(ticks: Sequence[float]) -> list[str]:
    """With as many digits as tell them apart."""
    for digits in range(3, 10):
        labels = [format_number(tick) if 1e3 <= abs(tick) < 1e7 else f"{tick:.{digits}g}" for tick in ticks]
        if len(set(labels)) == len(labels):
            break
    return labels


def _x_ticks(start: float, end: float, room: int) -> list[float]:
    least_gap = max((end - start) / max(2, room / 10), end - start >= 1)
    return _round_numbers(start, end, least_gap) or [start]


def _short(places: Sequence[float]) -> list[str]:
    size, suffix = (1e6, "M") if places[-1] >= 1e6 else (1e3, "k") if places[-1] >= 1e4 else (1, "")
    return [f"{place / size:.7g}{suffix}" if place else "0" for place in places]


def _inked(text: str) -> Line:
    first, *rest = _COLOUR.split(text)
    line: Line = [(first, "muted")]
    for code, run in zip(rest[::2], rest[1::2], strict=True):
        ink: Ink = int(code[5:]) - _FIRST_CODE if code.startswith("38;5;") else "muted"
        line += [(run, ink)] if run else []
    return line
