"""Lists the links in a job's log, to open or copy one."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.widgets import Static

from slurmtui.errors import NotFound, SlurmtuiError
from slurmtui.services.local import open_link
from slurmtui.services.metrics.links import find_links, host_of
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.jobs.pane import Subject
from slurmtui.tui.look import error_text, keep_end, paragraph
from slurmtui.tui.toasts import copy_and_tell, toast, warning_on_error
from slurmtui.tui.widgets.grid import Column, Grid


class LinksDialog(Dialog[str]):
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

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.heading = f"Links in the log of {subject.writer.ref}"
        self._subject = subject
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
            links, self._notes = await find_links(self._subject.cluster, self._subject.writer)
        except SlurmtuiError as error:
            self._text.update(error_text(error, "plain" if isinstance(error, NotFound) else "bad"))
            return
        # Apart, since a link can be written to look as if it led elsewhere.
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
            copy_and_tell(self, link, link)
            self.answer(None)


def offer_links(owner: DOMNode, subject: Subject) -> None:
    async def ask_and_open() -> None:
        if link := await owner.app.push_screen_wait(LinksDialog(subject)):
            with warning_on_error(owner):
                await open_link(link)
                toast(owner, f"Opened {link}")

    owner.run_worker(ask_and_open())
