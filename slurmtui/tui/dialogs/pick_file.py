"""Picks one file, on this machine or on a cluster."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from slurmtui.model.files import FileKind
from slurmtui.services.cluster import Cluster
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.files.listing import Listing
from slurmtui.tui.look import keep_end, line
from slurmtui.tui.widgets.bar import Bar


class PickFile(Dialog[str]):
    AUTO_FOCUS = "Listing"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open")]
    DEFAULT_CSS = "PickFile Listing { height: 60vh; background: $surface; }"
    hints = (("Enter", "Pick"), ("←", "Up"), (".", "Hidden"), ("Esc", "Close"))

    def __init__(self, heading: str, cluster: Cluster, folder: str) -> None:
        super().__init__()
        self.heading = heading
        self._start = (cluster, folder)
        self._place, self._listing = Bar(), Listing()

    def compose_body(self) -> ComposeResult:
        yield from (self._place, self._listing)

    def on_mount(self) -> None:
        self._listing.set_awake(True)
        self._listing.go(*self._start)

    def on_listing_changed(self) -> None:
        if folder := self._listing.folder:
            self._place.show(line(keep_end(folder.path, 68), bold=True))

    def action_open(self) -> None:
        folder, entry = self._listing.folder, self._listing.current
        if entry and entry.kind is FileKind.FOLDER:
            self._listing.action_enter_folder()
        elif folder and entry:
            self.answer(folder.path_of(entry))

    on_grid_activated = action_open
