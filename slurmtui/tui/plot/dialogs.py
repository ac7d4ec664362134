"""The dialogs that pick metrics and their source, save them as CSV, and list a log's links."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.widgets import Static

from slurmtui.errors import NotFound, SlurmtuiError, UsageError
from slurmtui.services.metrics.compare import AlreadyThere, Row, save_table
from slurmtui.services.metrics.links import find_links, host_of, open_link
from slurmtui.services.metrics.reader import Source, candidate_files
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.questions import Ask, Confirm, Pick
from slurmtui.tui.pane import Selection
from slurmtui.tui.theme import error_text, keep_end, paragraph
from slurmtui.tui.toasts import copy_with_toast, toast, warning_on_error
from slurmtui.tui.widgets.grid import Column, Grid

_ANOTHER_FILE = Source("")


class PickMetrics(Dialog[list[str]]):
    """The dialog that picks the metrics to draw."""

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
    """The dialog that picks where metrics are read from. It adds the folder's files once they are found."""

    heading = "Read the metrics from"
    hints = (("Enter", "Read"), ("Esc", "Close"))

    def __init__(self, selection: Selection, current: Source, *, for_several: bool) -> None:
        super().__init__(repr)
        self._selection, self._current, self._for_several = selection, current, for_several

    def on_mount(self) -> None:
        self._offer_files([], "Looking for CSV and JSONL files", repr(self._current))
        self.run_worker(self._find_files())

    async def _find_files(self) -> None:
        try:
            files = await candidate_files(
                self._selection.cluster, self._selection.writer, for_several=self._for_several
            )
            self._offer_files(
                files, "Source" if files else "No CSV or JSONL file was found in the job's folder"
            )
        except SlurmtuiError as error:
            self._offer_files([], error.title)

    def _offer_files(self, files: Sequence[str], title: str, cursor: str | None = None) -> None:
        sources = [
            *dict.fromkeys((Source(), Source(stderr=True), *map(Source, files), self._current)),
            _ANOTHER_FILE,
        ]
        column: Column[Source] = Column(
            title,
            lambda source: (
                ("another file…", "muted")
                if source == _ANOTHER_FILE
                else (keep_end(str(source), 68), "plain")
            ),
            68,
        )
        self.offer(sources, [column], cursor)


async def ask_source(
    owner: DOMNode, selection: Selection, current: Source, *, for_several: bool
) -> Source | None:
    def parse(typed: str) -> Source:
        if not typed.strip():
            raise UsageError("No path was given", hint="Type one, or press Esc.")
        return Source(typed.strip())

    source = await owner.app.push_screen_wait(PickSource(selection, current, for_several=for_several))
    if source != _ANOTHER_FILE:
        return source
    text = "A path from the job's folder. {out}, {task}, {id} and a {parameter} stand for each job's own."
    return await owner.app.push_screen_wait(Ask("Read the metrics from", text, parse, current.file or ""))


async def offer_to_save(
    owner: DOMNode, what: str, rows: Callable[[], Iterable[Row]], suggested: Path
) -> None:
    async def save(typed: str) -> Path | str:
        """Saves the table and returns its path. If that file exists, returns what was typed instead."""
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


class LinksDialog(Dialog[str]):
    """Lists the links in a job's log, to open or copy one."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,o", "open"),
        Binding("y", "copy"),
        Binding("q", "close"),
    ]
    DEFAULT_CSS = """
    LinksDialog #frame { width: 100; }
    LinksDialog Grid { max-height: 50vh; margin-bottom: 1; background: $surface; }
    """
    hints = (("Enter", "Open"), ("y", "Copy"), ("Esc", "Close"))

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self.heading = f"Links in the log of {selection.writer.ref}"
        self._selection = selection
        self._notes: list[str] = []
        self._list: Grid[str] = Grid(str)
        self._list.display = False
        self._text = Static(paragraph("Reading the log", "muted"))

    def compose_body(self) -> ComposeResult:
        yield from (self._list, self._text)

    def on_mount(self) -> None:
        self.run_worker(self._find())

    async def _find(self) -> None:
        try:
            links, self._notes = await find_links(self._selection.cluster, self._selection.writer)
        except SlurmtuiError as error:
            self._text.update(error_text(error, "plain" if isinstance(error, NotFound) else "bad"))
            return
        # The host has its own column, since a link can be written to look as if it led elsewhere.
        width = min(30, max(4, *(len(host_of(link) or "") for link in links)))
        columns: list[Column[str]] = [
            Column("Host", lambda link: (keep_end(host_of(link) or "", width), "accent"), width),
            Column("Link", lambda link: (link, "plain"), 10, 100),
        ]
        self._list.styles.height, self._list.display = len(links) + 1, True
        self._list.show(links, columns)
        self._list.focus()
        self.on_grid_cursor_moved()

    def on_grid_cursor_moved(self) -> None:
        self._text.update(paragraph("\n".join([self._list.current or "", *self._notes]), "muted"))

    def action_open(self) -> None:
        if self._list.current:
            self.answer(self._list.current)

    on_grid_activated = action_open

    def action_copy(self) -> None:
        if link := self._list.current:
            copy_with_toast(self, link, link)
            self.answer(None)


def offer_links(owner: DOMNode, selection: Selection) -> None:
    async def ask_and_open() -> None:
        if link := await owner.app.push_screen_wait(LinksDialog(selection)):
            with warning_on_error(owner):
                await open_link(link)
                toast(owner, f"Opened {link}")

    owner.run_worker(ask_and_open())
