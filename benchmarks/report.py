"""Figures, their limits, and the table that shows them."""

from dataclasses import dataclass

HEADER = ("Measure", "slurmtui", "Compared with")
_WIDTHS = (60, 10, 0)
_FORMATS = {"s": "{:.2f} s", "ms": "{:.1f} ms", "MB": "{:.0f} MB", "/min": "{:.0f}/min", "": "{:.0f}"}


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    at_most: float | None = None
    at_most_times: float | None = None
    """A limit as a multiple of the peer's value."""

    @property
    def limit(self):
        """The highest value with which the run passes, or None."""
        return self.at_most if self.at_most_times is None else self.at_most_times * self.peer_value

    def show(self, value):
        return _FORMATS[self.unit].format(value)


def rows(figures):
    """Yields the cells of one row for each measure, with all its peers."""
    by_measure = {}
    for figure in figures:
        by_measure.setdefault(figure.measure, []).append(figure)
    for measure, group in by_measure.items():
        peers = [f"{figure.peer}: {figure.show(figure.peer_value)}" for figure in group if figure.peer]
        yield measure, group[0].show(group[0].value), "; ".join(peers)


def over_limit(figures):
    """Returns a line for each measure that is over its limit."""
    lines = (
        f"Over its limit of {figure.show(figure.limit)}: {figure.measure}"
        for figure in figures
        if figure.limit is not None and figure.value > figure.limit
    )
    return list(dict.fromkeys(lines))


def plain_row(cells):
    return "  ".join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True)).rstrip()


def markdown_row(cells):
    return f"| {' | '.join(cells)} |"


def markdown_header():
    return f"{markdown_row(HEADER)}\n|---|--:|---|"
