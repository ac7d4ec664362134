"""The questions that the Plot tab asks: which metrics, from where, and where to save them."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode

from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.services.metrics.compare import AlreadyThere, Row, save_table
from slurmtui.services.metrics.reader import Source, files_to_offer
from slurmtui.tui.dialogs.ask import Ask
from slurmtui.tui.dialogs.confirm import Confirm
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.pick import Pick
from slurmtui.tui.jobs.pane import Subject
from slurmtui.tui.look import keep_end
from slurmtui.tui.toasts import toast
from slurmtui.tui.widgets.grid import Column, Grid

_ANOTHER = Source("")


class PickMetrics(Dialog[list[str]]):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "pick"),
        Binding("space", "switch"),
        Binding("q", "close"),
    ]
    DEFAULT_CSS = (
        "PickMetrics #frame { width: 56; } PickMetrics Grid { max-height: 70vh; background: $surface; }"
    )
    heading = "Metrics"
    hints = (("Enter", "Draw"), ("Space", "Add or remove"), ("Esc", "Close"))

    def __init__(self, names: Sequence[str], shown: Sequence[str]) -> None:
        super().__init__()
        self._names, self._picked = names, list(shown)
        self._switched = False
        self._list: Grid[str] = Grid(str)

    def compose_body(self) -> ComposeResult:
        self._list.styles.height = len(self._names) + 1
        yield self._list

    def on_mount(self) -> None:
        columns: list[Column[str]] = [
            Column("Metric", lambda name: (keep_end(name, 40), "plain"), 40),
            Column("Shown", lambda name: ("✓" if name in self._picked else "", "good"), 5),
        ]
        self._list.show(self._names, columns, self._picked[0])

    def action_switch(self) -> None:
        name, self._switched = self._names[self._list.cursor], True
        (self._picked.remove if name in self._picked else self._picked.append)(name)
        self._list.refresh()

    def action_pick(self) -> None:
        self.answer(self._picked if self._switched and self._picked else [self._names[self._list.cursor]])

    on_grid_activated = action_pick


class PickSource(Pick[Source]):
    """Opens at once, and adds the folder's files when they are found."""

    heading = "Read the metrics from"
    hints = (("Enter", "Read"), ("Esc", "Close"))

    def __init__(self, subject: Subject, current: Source, *, for_several: bool) -> None:
        super().__init__(repr)
        self._subject, self._current, self._for_several = subject, current, for_several

    def on_mount(self) -> None:
        self._offer_files([], "Looking for CSV and JSONL files", repr(self._current))
        self.run_worker(self._look())

    async def _look(self) -> None:
        try:
            files = await files_to_offer(
                self._subject.cluster, self._subject.writer, for_several=self._for_several
            )
            self._offer_files(
                files, "Source" if files else "No CSV or JSONL file was found in the job's folder"
            )
        except SlurmtuiError as error:
            self._offer_files([], error.title)

    def _offer_files(self, files: Sequence[str], title: str, cursor: str | None = None) -> None:
        sources = [
            *dict.fromkeys((Source(), Source(stderr=True), *map(Source, files), self._current)),
            _ANOTHER,
        ]
        column: Column[Source] = Column(
            title,
            lambda each: (
                ("another file…", "muted") if each == _ANOTHER else (keep_end(str(each), 68), "plain")
            ),
            68,
        )
        self.offer(sources, [column], cursor)


async def ask_source(
    owner: DOMNode, subject: Subject, current: Source, *, for_several: bool
) -> Source | None:
    def parse(typed: str) -> Source:
        if not typed.strip():
            raise UsageError("No path was given", hint="Type one, or press Esc.")
        return Source(typed.strip())

    source = await owner.app.push_screen_wait(PickSource(subject, current, for_several=for_several))
    if source != _ANOTHER:
        return source
    text = "A path from the job's folder. {out}, {task}, {id} and a {parameter} stand for each job's own."
    return await owner.app.push_screen_wait(Ask("Read the metrics from", text, parse, current.file or ""))


async def offer_to_save(
    owner: DOMNode, what: str, rows: Callable[[], Iterable[Row]], suggested: Path
) -> None:
    async def save(typed: str) -> Path | str:
        """Returns what was typed if that file exists."""
        try:
            return await asyncio.to_thread(save_table, rows(), typed.strip(), overwrite=False)
        except AlreadyThere:
            return typed.strip()

    saved = await owner.app.push_screen_wait(Ask("Save as CSV", what, save, str(suggested)))
    if isinstance(saved, str):
        question = Confirm("Replace the file?", f"{saved} already exists.", "Replace", "Keep")
        if not await owner.app.push_screen_wait(question):
            return
        try:
            saved = await asyncio.to_thread(save_table, rows(), saved, overwrite=True)
        except SlurmtuiError as error:
            toast(owner, str(error), "error")
            return
    if saved:
        toast(owner, f"Saved {saved}")
