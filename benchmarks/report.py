"""Figures, their targets, and the table that shows them."""

from dataclasses import dataclass

HEADER = ("Measure", "slurmtui", "Compared with", "Ratio", "Target", "Result")
_WIDTHS = (60, 10, 32, 6, 11, 0)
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
    """A target as a multiple of the peer's value."""

    @property
    def met(self):
        """None without a target."""
        if self.at_most_times is not None:
            return self.value <= self.at_most_times * self.peer_value
        return None if self.at_most is None else self.value <= self.at_most

    def cells(self):
        show = _FORMATS[self.unit].format
        if self.at_most_times is not None:
            target = f"≤ {self.at_most_times:g}x"
        else:
            target = "" if self.at_most is None else f"≤ {show(self.at_most)}"
        return (
            self.measure,
            show(self.value),
            f"{self.peer}: {show(self.peer_value)}" if self.peer else "",
            f"{self.value / self.peer_value:.2f}x" if self.peer_value else "",
            target,
            {True: "met", False: "missed", None: ""}[self.met],
        )


def plain_row(cells):
    return "  ".join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True)).rstrip()


def markdown_row(cells):
    return f"| {' | '.join(cells)} |"


def markdown_header():
    return f"{markdown_row(HEADER)}\n|---|--:|---|--:|---|---|"
