"""A progress bar on a terminal."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from slurmtui.base.units import format_duration, format_size
from slurmtui.cli.output import show_progress, warn
from slurmtui.model.transfer import TransferReport

_WIDEST_FIGURES = 58


@asynccontextmanager
async def showing_progress(line: Callable[[], TransferReport | str | None]) -> AsyncIterator[None]:
    """Redraws the progress line from `line()` while the block runs."""

    async def draw() -> None:
        while True:
            await asyncio.sleep(0.2)
            if shown := line():
                show_progress(shown if isinstance(shown, str) else _transfer_bar(shown))

    drawing = asyncio.create_task(draw())
    try:
        yield
    finally:
        drawing.cancel()
        show_progress("")


def warn_above_bar(text: str) -> None:
    """Clears the progress bar and prints a warning. The bar is then redrawn below it."""
    show_progress("")
    warn(text)


def progress_bar(fraction: float, text: str) -> str:
    # A line that wraps cannot be drawn over.
    columns = _columns() - 1
    width = min(30, columns - _WIDEST_FIGURES)
    return (f"{'█' * int(fraction * width):░<{width}} {text}" if width > 4 else text)[:columns]


def _transfer_bar(report: TransferReport) -> str:
    if not report.total_bytes:
        return "Comparing…"
    fraction = min(1, report.done_bytes / report.total_bytes)
    text = f"{int(fraction * 100):3}%  {format_size(report.done_bytes)} of {format_size(report.total_bytes)}"
    if (rate := report.rate) and (left := report.seconds_left) is not None:
        text += f"  {format_size(rate)}/s  {format_duration(left)} left"
    return progress_bar(fraction, text)


def _columns() -> int:
    try:
        return os.get_terminal_size(2).columns or 80
    except OSError:
        return 80
