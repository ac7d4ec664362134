"""Lays a job's usage out as lines of toned text."""

import textwrap
from collections.abc import Iterator

from slurmtui.base.text import printable
from slurmtui.services.usage import UNKNOWN, Gauge, Meter
from slurmtui.tui.look import Tone

Line = list[tuple[str, Tone]]

_LABEL_WIDTH = 8
_NEAR_THE_LIMIT = 0.9
_LEAST_CELLS, _MOST_CELLS = 8, 30


def lay_out(meter: Meter, width: int) -> list[Line]:
    report = meter.report
    lines = list(_wrapped(report.heading, "muted", width))
    # Until the first answer only the time is known, and the rest is not yet unknown.
    gauges = report.gauges if meter.has_figures or meter.error else report.gauges[:1]
    percent = max((len(gauge.percent) for gauge in gauges), default=0)
    percent = percent and max(percent, len("100%"))
    # By the width alone, so that the bars keep their length as the figures change.
    cells = max(_LEAST_CELLS, min(_MOST_CELLS, width - 60 - percent)) if percent else 0
    indent = _LABEL_WIDTH + (cells + percent + 3 if percent else 0)
    for gauge in gauges:
        head: Line = [(gauge.label.ljust(_LABEL_WIDTH), "muted")]
        if percent:
            head += [*_bar(gauge, cells), (f" {gauge.percent:>{percent}}  ", "plain")]
        tone: Tone = "muted" if gauge.text.startswith(UNKNOWN) else "plain"
        for text in _wrapped(gauge.text, tone, width - indent):
            lines.append(head + text)
            head = [(" " * indent, "plain")]
    lines += _wrapped(report.advice, "accent", width)
    if meter.error:
        lines += _wrapped(f"{meter.error.title}. {meter.error.hint}", "warning", width)
    for note in report.notes:
        lines += _wrapped(note, "muted", width)
    return lines


def _bar(gauge: Gauge, cells: int) -> Line:
    """An unknown gets no bar, since an empty one would read as nothing used."""
    if gauge.parts is None:
        return [(" " * cells, "plain")]
    low, high = (round(min(1, part) * cells) for part in gauge.parts)
    tone: Tone = "warning" if gauge.is_limit and gauge.parts[1] >= _NEAR_THE_LIMIT else "accent"
    return [("▰" * low + "▱" * (high - low), tone), ("▱" * (cells - high), "muted")]


def _wrapped(text: str, tone: Tone, width: int) -> Iterator[Line]:
    return ([(piece, tone)] for piece in textwrap.wrap(printable(text), max(10, width)))
