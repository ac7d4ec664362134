"""Browses from a job's working directory."""

import posixpath
from typing import ClassVar

from textual import work
from textual.binding import BindingType

from slurmtui.errors import SlurmtuiError, Unreachable
from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.keys import Scope
from slurmtui.model.text import counted
from slurmtui.model.units import format_time
from slurmtui.services.cluster import Cluster
from slurmtui.services.files import list_folder
from slurmtui.tui.jobs.pane import CaptionChanged, Subject
from slurmtui.tui.keys import bindings
from slurmtui.tui.look import Tone
from slurmtui.tui.widgets.grid import Column, Grid

_TONES: dict[FileKind, Tone] = {
    FileKind.FOLDER: "accent",
    FileKind.BROKEN_LINK: "bad",
    FileKind.OTHER: "muted",
}


class FilesTab(Grid[FileEntry]):
    BINDINGS: ClassVar[list[BindingType]] = bindings(Scope.FILES)

    label = "Files"
    scope = Scope.FILES
    hints: tuple[tuple[str, str], ...] = (
        ("back", "Back"),
        ("download", "Download"),
        ("open", "Open"),
        ("leave_folder", "Up"),
        ("hidden_files", "Hidden"),
    )

    def __init__(self) -> None:
        super().__init__(lambda entry: entry.name)
        self.folder: str | None = None
        self._subject: Subject | None = None
        self._entries: list[FileEntry] = []
        self._show_hidden = False
        self._offline = False
        self._reading = False

    @property
    def caption(self) -> tuple[str, str]:
        hidden = len(self._entries) - len(self.rows)
        return self.folder or "", "offline" if self._offline else f"{hidden:,} hidden" if hidden else ""

    @property
    def selected_path(self) -> str | None:
        return posixpath.join(self.folder, self.current.name) if self.folder and self.current else None

    @property
    def path(self) -> str | None:
        return self.selected_path or self.folder

    def show_job(self, subject: Subject | None) -> None:
        before, self._subject = self._subject, subject
        if (
            subject is None
            or before is None
            or (before.job.ref, before.job.workdir) != (subject.job.ref, subject.job.workdir)
        ):
            self._go(subject.job.workdir if subject else None)
        elif before.job != subject.job or self._offline:
            self.reload()

    def reload(self) -> None:
        if self._subject and self.folder and not self._reading:
            self._reading = True
            self._read(self._subject.cluster, self.folder)

    def action_enter_folder(self) -> None:
        if self.current and self.current.kind is FileKind.FOLDER:
            self._go(self.selected_path)

    def on_grid_activated(self, event: Grid.Activated) -> None:
        event.stop()
        self.action_enter_folder()

    def action_leave_folder(self) -> None:
        if self.folder and self.folder != "/":
            self._go(*posixpath.split(self.folder))

    def action_hidden_files(self) -> None:
        self._show_hidden = not self._show_hidden
        self._list()

    def _go(self, folder: str | None, cursor_name: str | None = None) -> None:
        self.workers.cancel_node(self)
        self.folder, self._entries, self._offline, self._reading = folder, [], False, folder is not None
        self.placeholder = "Reading the folder…" if folder else "A job's working directory appears here."
        self._list()
        if self._subject and folder:
            self._read(self._subject.cluster, folder, cursor_name)

    @work
    async def _read(self, cluster: Cluster, folder: str, cursor_name: str | None = None) -> None:
        try:
            self._entries, self._offline = await list_folder(cluster, folder), False
            hidden = counted(len(self._entries), "hidden file")
            self.placeholder = f"Nothing here but {hidden}." if self._entries else "This folder is empty."
        except SlurmtuiError as error:
            self.placeholder, self._offline = str(error), isinstance(error, Unreachable)
            if not self._offline:
                self._entries = []
        self._reading = False
        self._list(cursor_name)

    def _list(self, cursor_name: str | None = None) -> None:
        rows = [entry for entry in self._entries if self._show_hidden or not entry.name.startswith(".")]
        widest = max([30, *(len(entry.label) for entry in rows)])
        columns: list[Column[FileEntry]] = [
            Column("Name", lambda entry: (entry.label, _TONES.get(entry.kind, "plain")), 20, widest),
            Column("Size", lambda entry: (entry.shown_size, "muted"), 9, right=True, dropped=1),
            Column("Modified", lambda entry: (format_time(entry.modified), "muted"), 19, dropped=2),
        ]
        self.show(rows, columns, cursor_name)
        self.post_message(CaptionChanged())
