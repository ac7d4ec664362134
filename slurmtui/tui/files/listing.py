"""The listing of one folder on a cluster, the breadcrumb above it, and the Files tab."""

import posixpath
from dataclasses import dataclass
from typing import ClassVar

from rich.cells import cell_len
from textual import events, work
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from slurmtui.base.text import counted, printable
from slurmtui.base.units import format_size, format_time
from slurmtui.config.keys import Scope
from slurmtui.errors import SlurmtuiError, Unreachable
from slurmtui.model.files import FileEntry, FileKind, FolderOrder, changed_during
from slurmtui.model.job import Job
from slurmtui.services.browse.folder import LiveFolder
from slurmtui.services.cluster import Cluster
from slurmtui.tui.keys import Hints, bindings_for
from slurmtui.tui.pane import CaptionChanged, Selection
from slurmtui.tui.theme import Cell, Tone, keep_end, line
from slurmtui.tui.toasts import toast
from slurmtui.tui.widgets.bar import Bar
from slurmtui.tui.widgets.grid import Column, Grid

_TONES: dict[FileKind, Tone] = {
    FileKind.FOLDER: "accent",
    FileKind.BROKEN_LINK: "bad",
    FileKind.OTHER: "muted",
}
_SEPARATOR = " › "


class FolderListing(Grid[FileEntry]):
    """A grid of one folder's entries, kept up to date while it is visible."""

    BINDINGS: ClassVar[list[BindingType]] = bindings_for("enter_folder", "leave_folder", "hidden_files")

    margin_width = 4

    class Changed(Message):
        """Posted when the folder, its entries or the marks change."""

    def __init__(self) -> None:
        super().__init__(lambda entry: entry.name)
        self.folder: LiveFolder | None = None
        self.job: Job | None = None
        self.order = FolderOrder()
        self.marks: set[str] = set()
        self._measuring: set[str] = set()
        self._wanted_name: str | None = None
        self._awake = False
        self.placeholder = "A job's working directory appears here."

    @property
    def chosen(self) -> list[FileEntry]:
        """The entries that an action applies to: the marked ones, or else the one under the cursor."""
        if self.marks and self.folder:
            return [entry for entry in self.folder.entries if entry.name in self.marks]
        return [self.current] if self.current else []

    @property
    def state(self) -> str:
        folder = self.folder
        if folder is None or not folder.entries:
            return ""
        if isinstance(folder.problem, Unreachable):
            return "offline"
        if not folder.complete:
            return "still listing"
        left_out = len(folder.entries) - len(self.rows)
        if self.order.filter:
            return f"{len(self.rows):,} of {len(folder.entries):,}"
        return counted(len(self.rows), "item") + (f", {left_out:,} hidden" if left_out else "")

    def go(self, cluster: Cluster | None, path: str | None, name: str | None = None) -> None:
        """Shows the folder at `path`, with the cursor on `name`."""
        self.workers.cancel_node(self)
        self.folder = LiveFolder(cluster, path) if cluster and path else None
        self.marks, self._measuring, self._wanted_name = set(), set(), name
        self.reorder(filter="", hidden=self.order.hidden or (name or "").startswith("."))
        self.set_job(self.job)
        if self.folder and self._awake:
            self._read(self.folder)

    def set_job(self, job: Job | None) -> None:
        self.job = job
        if self.folder:
            self.folder.set_in_use(bool(job and job.active))
        self.repaint_what_changed()

    def set_awake(self, awake: bool) -> None:
        """Starts or stops reading the folder, so that a hidden listing asks the cluster nothing."""
        if awake != self._awake:
            self._awake = awake
            self.workers.cancel_group(self, "listing")
            if self.folder and awake:
                self._read(self.folder)

    def reload(self) -> None:
        if self.folder:
            self.folder.reload()

    def reorder(self, **changes: object) -> None:
        self.order = self.order.changed(**changes)
        self._arrange()

    def move(self, lines: int) -> None:
        self._wanted_name = (
            self.rows[max(0, min(self.cursor + lines, len(self.rows) - 1))].name if self.rows else None
        )
        super().move(lines)

    def margin_text(self, row: FileEntry) -> str:
        return (
            ("*" if row.name in self.marks else " ") + ("•" if changed_during(self.job, row) else " ") + " "
        )

    def action_enter_folder(self) -> None:
        if self.folder and self.current and self.current.kind is FileKind.FOLDER:
            self.go(self.folder.cluster, self.folder.path_of(self.current))
        elif self.current:
            self.post_message(self.Activated())

    def action_leave_folder(self) -> None:
        if self.folder and self.folder.path != "/":
            self.go(self.folder.cluster, *posixpath.split(self.folder.path))

    def action_hidden_files(self) -> None:
        self.reorder(hidden=not self.order.hidden)

    def set_marks(self, names: set[str]) -> None:
        self.marks = names
        self.refresh()
        self.post_message(self.Changed())

    def measure_folders(self) -> None:
        """Measures the marked folders, or else all that are visible."""
        visible = self.rows[self.scroll_offset.y :][: self.page_height]
        folders = [
            entry for entry in (self.chosen if self.marks else visible) if entry.kind is FileKind.FOLDER
        ]
        if self.folder:
            self._measuring = {entry.name for entry in folders}
            self._measure(self.folder, folders)
            self.repaint_what_changed()

    @work(group="measuring", exclusive=True)
    async def _measure(self, folder: LiveFolder, entries: list[FileEntry]) -> None:
        for entry in entries:
            try:
                await folder.measure(entry)
            except SlurmtuiError as error:
                toast(self, error.title, "warning")
                if isinstance(error, Unreachable):
                    self._measuring.clear()
                    break
            self._measuring.discard(entry.name)
            self._arrange()
        self._arrange()

    @work(group="listing")
    async def _read(self, folder: LiveFolder) -> None:
        await folder.run(self._arrange)

    def _arrange(self) -> None:
        folder = self.folder
        rows = self.order.apply(folder.entries, folder.sizes) if folder else []
        if folder and folder.complete and self.marks:
            self.marks &= {entry.name for entry in folder.entries}
        self.show_placeholder(self._why_empty())
        if self._wanted_name is None:
            # Until the user moves it, the cursor stays at the top while more entries come in.
            self.show_at(rows, self._columns(), 0)
        else:
            self.show(rows, self._columns(), self._wanted_name)
        self.post_message(self.Changed())

    def _why_empty(self) -> str:
        folder = self.folder
        if folder is None:
            return "A job's working directory appears here."
        if folder.problem:
            return str(folder.problem)
        if not folder.complete:
            return "Reading the folder…"
        if self.order.filter:
            return "No name matches."
        return (
            f"Nothing here but {counted(len(folder.entries), 'hidden file')}."
            if folder.entries
            else "This folder is empty."
        )

    def _columns(self) -> list[Column[FileEntry]]:
        def title(key: str, text: str) -> str:
            return text + (("▼" if self.order.descending else "▲") if key == self.order.sort else "")

        by_time = self.order.sort == "time"
        return [
            Column(title("name", "Name"), self._name_cell, 12, 200, key="name"),
            Column(
                title("size", "Size"), self._size_cell, 10, right=True, drop_order=int(by_time), key="size"
            ),
            Column(title("time", "Modified"), _time_cell, 16, drop_order=0 if by_time else 2, key="time"),
        ]

    def _name_cell(self, entry: FileEntry) -> Cell:
        return entry.label, _TONES.get(entry.kind, "good" if changed_during(self.job, entry) else "plain")

    def _size_cell(self, entry: FileEntry) -> Cell:
        if entry.name in self._measuring:
            return "…", "muted"
        if extent := self.folder and self.folder.sizes.get(entry.name):
            return ("" if extent.complete else "≥") + format_size(extent.size), "plain"
        return entry.shown_size, "muted"


def _time_cell(entry: FileEntry) -> Cell:
    return format_time(entry.modified)[:-3], "muted"


class Breadcrumb(Bar):
    """The bar with the current path. A click on a part of the path goes there."""

    @dataclass
    class Clicked(Message):
        path: str
        name: str

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._edges: list[tuple[int, int]] = []

    def show_path(self, cluster: str, path: str, ending: Content) -> None:
        self._parts = [part for part in path.split("/") if part]
        room = self.screen.size.width - ending.cell_length - 4
        crumbs = [(0, f"{cluster}:/"), *enumerate(map(printable, self._parts), 1)]
        while len(crumbs) > 2 and cell_len(_SEPARATOR.join(text for _, text in crumbs)) > room:
            if crumbs[1][1] == "…" and len(crumbs) == 3:
                crumbs[2] = (crumbs[2][0], keep_end(crumbs[2][1], room - len(cluster) - 9))
                break
            crumbs[1 : 2 + (crumbs[1][1] == "…")] = [(crumbs[1 + (crumbs[1][1] == "…")][0], "…")]
        self._edges, edge = [], 0
        for depth, text in crumbs:
            edge += cell_len(text) + len(_SEPARATOR)
            self._edges.append((edge, depth))
        last = len(self._parts)
        shown = (line(text, bold=True) if depth == last else line(text, "muted") for depth, text in crumbs)
        self.show(line(_SEPARATOR, "muted").join(shown), ending)

    def on_click(self, event: events.Click) -> None:
        depth = next((depth for edge, depth in self._edges if event.x < edge), len(self._parts))
        if depth < len(self._parts):
            self.post_message(self.Clicked("/" + "/".join(self._parts[:depth]), self._parts[depth]))


class FilesTab(FolderListing):
    """The tab that lists the working directory of the job under the cursor."""

    scope = Scope.JOBS
    hints: Hints = (
        ("back", "Back"),
        ("files", "Browse"),
        ("download", "Download"),
        ("leave_folder", "Up"),
        ("hidden_files", "Hidden"),
    )

    @property
    def caption(self) -> tuple[str, str]:
        return self.folder.path if self.folder else "", self.state

    @property
    def path(self) -> str | None:
        if self.folder is None:
            return None
        return self.folder.path_of(self.current) if self.current else self.folder.path

    def show_job(self, selection: Selection | None) -> None:
        before = self.job
        self.set_awake(selection is not None)
        self.set_job(selection.job if selection else None)
        if selection is None:
            self.go(None, None)
        elif before is None or (before.ref, before.workdir) != (selection.job.ref, selection.job.workdir):
            # A container's folder is often not known, and its cluster can then say what is needed.
            cluster = selection.cluster
            self.go(cluster, selection.job.workdir or (cluster.start_folder if cluster.path_map else None))

    def on_folder_listing_changed(self) -> None:
        self.post_message(CaptionChanged())
