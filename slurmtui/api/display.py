"""Shows a run as a small table in a notebook, and a wait's progress there or on stderr."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from html import escape
from importlib import import_module
from typing import Any

from slurmtui.base.text import printable
from slurmtui.base.units import format_duration, format_time
from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.job_report import count_states, format_state_counts, where_or_why
from slurmtui.model.sweep import format_parameters
from slurmtui.services.jobs.wait import Waiter
from slurmtui.services.wait_progress import Progress

_MOST_ROWS = 10
_MOST_NEWS = 20
_LONGEST_CELL = 200
_DRAW_EVERY = 0.5


def table_html(refs: Sequence[str], records: Sequence[Job], seen_at: float, news: Iterable[str] = ()) -> str:
    """Returns a tally and the first tasks: those that failed, and then those that run. Then `news`."""
    if not records:
        return f"<p>{_text(' '.join(refs))}: submitted. Ask for its status to see more.</p>"
    first = sorted(records, key=lambda job: (job.state not in FAILED_STATES, job.state is not State.RUNNING))
    tally = format_state_counts(count_states(records))
    title = f"{' '.join(refs)} {records[0].name}: {tally}, at {format_time(seen_at)}"
    rows = [_row("th", ("Job", "Parameters", "State", "Elapsed", "Where / why"))]
    rows += (_row("td", _cells(job)) for job in first[:_MOST_ROWS])
    if rest := sum(job.task_count for job in first[_MOST_ROWS:]):
        rows.append(_row("td", [f"and {rest:,} more"]))
    # The classes keep a notebook from typesetting what lies between two dollar signs.
    table = f"<p>{_text(title)}</p><table>{''.join(rows)}</table>" + "<br>".join(map(_text, news))
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'


def _cells(job: Job) -> tuple[str, ...]:
    elapsed = format_duration(job.elapsed) if job.start and job.elapsed is not None else ""
    return job.ref, format_parameters(job.parameters or ()), job.state, elapsed, where_or_why(job)


def _row(tag: str, cells: Iterable[str]) -> str:
    texts = (cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}…" for cell in cells)
    return (
        "<tr>" + "".join(f'<{tag} style="text-align: left">{_text(text)}</{tag}>' for text in texts) + "</tr>"
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _ipython_display() -> Callable[..., Any] | None:
    """Returns IPython's `display` in a notebook. A terminal's IPython has no kernel, and shows no HTML."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    return import_module("IPython.display").display if getattr(shell, "kernel", None) else None


@asynccontextmanager
async def showing_progress(refs: Sequence[str], waiters: Sequence[Waiter]) -> AsyncIterator[None]:
    """Shows what the waiters see while the block polls them: in a notebook one output that is redrawn."""
    if not (display := _ipython_display()):
        async with Progress(waiters, lambda text: print(text, file=sys.stderr, flush=True)).reporting():
            yield
        return
    news = deque[str](maxlen=_MOST_NEWS)
    progress, output = (
        Progress(waiters, news.append, says_tally=False),
        display({"text/plain": ""}, raw=True, display_id=True),
    )
    drawn: object = None

    def draw() -> None:
        nonlocal drawn
        targets = [resolved for waiter in waiters for resolved in waiter.targets]
        if drawn != (drawn := (targets, [*news], progress.tally)):
            table = table_html(refs, [job for each in targets for job in each.records], time.time(), news)
            bar = f'<progress value="{progress.fraction:.3f}"></progress>'
            output.update(
                {"text/html": bar + table, "text/plain": "\n".join([*news, progress.tally])}, raw=True
            )

    async def keep_drawing() -> None:
        while True:
            draw()
            await asyncio.sleep(_DRAW_EVERY)

    drawing = asyncio.create_task(keep_drawing(), name="draw progress")
    try:
        async with progress.reporting():
            yield
    finally:
        drawing.cancel()
        draw()
