"""The file browser: a folder beside a preview, and the keys that act on its entries."""

from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Input

from slurmtui.base.text import counted, printable
from slurmtui.base.units import format_size
from slurmtui.config.keys import Scope
from slurmtui.errors import ActionFailed, SlurmtuiError
from slurmtui.model.files import SORT_KEYS, FileEntry, FileKind, changed_during
from slurmtui.model.job import Job
from slurmtui.services.browse.edit import Edit
from slurmtui.services.browse.folder import LiveFolder, resolve_location
from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.outputs import cleaned_up_note, own_out
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.transfers.paths import WholeHome, holds_home_by_path
from slurmtui.services.transfers.requests import destination_for, download_request
from slurmtui.tui.dialogs.questions import Ask, Confirm, ConfirmLater
from slurmtui.tui.files.listing import Breadcrumb, FolderListing
from slurmtui.tui.files.preview import FollowView, PreviewPane
from slurmtui.tui.files.upload import AskUpload
from slurmtui.tui.keys import Hints, bindings, bindings_for
from slurmtui.tui.terminal import with_terminal
from slurmtui.tui.theme import line
from slurmtui.tui.toasts import copy_with_toast, toast
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import FILTER_HINTS, SideView
from slurmtui.tui.widgets.bar import Bar
from slurmtui.tui.widgets.grid import Grid

_CONFIRM_OPEN_ABOVE_BYTES = 200 << 20
_HINTS: Hints = (
    *(("back", "Back"), ("download_files", "Download"), ("upload", "Upload"), ("open_file", "Open")),
    *(("edit_file", "Edit"), ("filter_files", "Filter"), ("go_to", "Go to"), ("follow_file", "Follow")),
    *(("mark_file", "Mark"), ("sort_files", "Sort"), ("folder_sizes", "Sizes"), ("hidden_files", "Hidden")),
)
_MARK_HINTS: Hints = (
    ("back", "Unmark"),
    ("download_files", "Download"),
    ("copy_paths", "Copy paths"),
    ("folder_sizes", "Sizes"),
    ("open_file", "Open"),
    ("edit_file", "Edit"),
    ("sort_files", "Sort"),
)
_PREVIEW_HINTS: Hints = (
    ("back", "Back"),
    ("follow_file", "Follow"),
    ("edit_file", "Edit"),
    ("open_file", "Open"),
    ("download_files", "Download"),
    ("sort_files", "Sort"),
)


class NameFilter(Input):
    """The field that filters the listing by name."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("down,up", "submit")]


class FilesView(SideView):
    """The file browser."""

    AUTO_FOCUS = "FolderListing"
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(Scope.FILES),
        *bindings_for("back", "open", "next_pane", "refresh"),
    ]
    DEFAULT_CSS = """
    FilesView {
        NameFilter { display: none; height: 1; padding: 0 1; background: $foreground 8%; }
        NameFilter:focus { background: $primary 30%; }
        FolderListing { width: 1fr; min-width: 20; max-width: 64; }
        #beside { width: 1fr; border-left: solid $foreground 20%; }
        PreviewPane { height: 1fr; }
        &.reading FolderListing { display: none; }
        &.reading #beside { border-left: none; }
    }
    """

    scope = Scope.FILES
    opened_by = "files_view"

    def __init__(self, monitor: Monitor, feed: TableFeed, transfers: TransferController) -> None:
        super().__init__(monitor, feed, transfers)
        self.listing = FolderListing()
        self._preview, self._about, self._breadcrumb = PreviewPane(), Bar(), Breadcrumb()
        self._filter = NameFilter(placeholder="part of a name, or *.pt", compact=True, max_length=200)
        self._filter.cursor_blink = False
        self._next_location: tuple[Cluster, Job | None, str, str | None] | None = None
        self._prefers_out = self._editing = False

    @property
    def hints(self) -> Hints:
        if self.focused is self._filter:
            return FILTER_HINTS
        return (
            _PREVIEW_HINTS if self.focused is self._preview else _MARK_HINTS if self.listing.marks else _HINTS
        )

    def compose(self) -> ComposeResult:
        yield from (self.bars.title, self._breadcrumb, self.bars.problems, self._filter)
        yield Horizontal(self.listing, Vertical(self._about, self._preview, id="beside"))
        yield self.bars.hints

    def open_at(
        self,
        cluster: Cluster,
        job: Job | None,
        folder: str,
        name: str | None = None,
        *,
        prefers_out: bool = False,
    ) -> None:
        """Sets the folder to open. Call it before the view is shown.

        With `prefers_out` it goes on to the task's `{out}`, if it has one.
        """
        self._next_location, self._prefers_out = (cluster, job, folder, name), prefers_out

    def on_screen_resume(self) -> None:
        if self._next_location:
            (cluster, job, folder, name), self._next_location = self._next_location, None
            self.listing.set_job(job)
            self.listing.go(cluster, folder, name)
            self._go_to_listing()
            if job and self._prefers_out:
                self.run_worker(self._go_to_out(cluster, job), group="out", exclusive=True)
        self.listing.set_awake(True)

    async def _go_to_out(self, cluster: Cluster, job: Job) -> None:
        opened = self.listing.folder
        # The listing says so if the cluster cannot be reached.
        with suppress(SlurmtuiError):
            if out := await own_out(cluster, job):
                if self.listing.folder is opened:
                    self.listing.go(cluster, out)
            elif note := await cleaned_up_note(cluster, job):
                toast(self, note)

    def on_screen_suspend(self) -> None:
        self.listing.set_awake(False)

    def show_snapshots(self) -> None:
        if job := self.listing.job:
            self.listing.set_job(self.feed.latest(job))
        self._follow_cursor()

    def draw_bars(self) -> None:
        super().draw_bars()
        listing = self.listing
        parts = [line(f"{len(listing.marks):,} marked", "accent", bold=True)] if listing.marks else []
        parts += [line(listing.state, "muted")] if listing.state else []
        if folder := listing.folder:
            self._breadcrumb.show_path(folder.cluster.name, folder.path, line(" · ", "muted").join(parts))

    def on_folder_listing_changed(self) -> None:
        if not self.listing.order.filter and self.focused is not self._filter:
            self._filter.value, self._filter.display = "", False
        self._follow_cursor()

    def on_grid_cursor_moved(self) -> None:
        self._follow_cursor()

    def on_grid_activated(self) -> None:
        self.action_open()

    def on_grid_header_clicked(self, event: Grid.HeaderClicked) -> None:
        order = self.listing.order
        self.listing.reorder(sort=event.key, reverse=event.key == order.sort and not order.reverse)

    def on_breadcrumb_clicked(self, event: Breadcrumb.Clicked) -> None:
        if folder := self.listing.folder:
            self.listing.go(folder.cluster, event.path, event.name)
            self._go_to_listing()

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.value != self.listing.order.filter:
            self.listing.reorder(filter=event.value)

    def on_input_submitted(self) -> None:
        self._go_to_listing()

    def action_back(self) -> None:
        """Undoes one thing at a time: leaves the preview, unmarks, clears the filter, or closes the view."""
        if self.focused is self._preview:
            self._go_to_listing()
        elif self.listing.marks and self.focused is self.listing:
            self.listing.set_marks(set())
        elif self._filter.display:
            self._filter.value = ""
            self._go_to_listing()
        else:
            self.app.pop_screen()

    def action_open(self) -> None:
        if (entry := self.listing.current) and entry.kind is FileKind.FOLDER:
            self.listing.action_enter_folder()
            self._go_to_listing()
        elif entry:
            self.add_class("reading")
            self.set_focus(self._preview)

    def action_next_pane(self) -> None:
        if self.focused is self.listing:
            self.set_focus(self._preview)
        else:
            self._go_to_listing()

    def action_enter_folder(self) -> None:
        self._preview.pan(1)

    def action_leave_folder(self) -> None:
        if not self._preview.pan(-1):
            self._go_to_listing()

    def action_hidden_files(self) -> None:
        self.listing.action_hidden_files()

    def action_refresh(self) -> None:
        super().action_refresh()
        self.listing.reload()

    def action_filter_files(self) -> None:
        self.remove_class("reading")
        self._filter.display = True
        self.set_focus(self._filter)

    def action_sort_files(self) -> None:
        following = SORT_KEYS[(SORT_KEYS.index(self.listing.order.sort) + 1) % len(SORT_KEYS)]
        self.listing.reorder(sort=following, reverse=False)

    def action_reverse_files(self) -> None:
        self.listing.reorder(reverse=not self.listing.order.reverse)

    def action_folder_sizes(self) -> None:
        self.listing.measure_folders()

    def action_mark_file(self) -> None:
        if entry := self.listing.current:
            self.listing.set_marks(self.listing.marks ^ {entry.name})
            self.listing.move(1)

    def action_mark_all_files(self) -> None:
        self.listing.set_marks(set() if self.listing.marks else {entry.name for entry in self.listing.rows})

    def action_copy_paths(self) -> None:
        if folder := self.listing.folder:
            paths = [folder.path_of(entry) for entry in self.listing.chosen] or [folder.path]
            what = paths[0] if len(paths) == 1 else counted(len(paths), "path")
            copy_with_toast(self, "\n".join(map(printable, paths)), what)

    def action_go_to(self) -> None:
        async def find(typed: str) -> tuple[Cluster, str, str | None]:
            assert folder
            return await resolve_location(self.monitor.workspace, folder.cluster, folder.path, typed.strip())

        def go(location: tuple[Cluster, str, str | None] | None) -> None:
            if location:
                job = self.listing.job
                self.open_at(
                    location[0], job if job and job.cluster == location[0].name else None, *location[1:]
                )
                self.on_screen_resume()

        if folder := self.listing.folder:
            text = "A path from here, from / or from ~. For another cluster, begin with its name and a colon."
            self.app.push_screen(Ask("Go to", text, find), go)

    def action_download_files(self) -> None:
        def download(agreed: bool | None) -> None:
            if agreed and folder:
                self.transfers.add(
                    folder.cluster, download_request(folder.cluster, sources, self._destination(folder))
                )
                self.listing.set_marks(set())

        if (folder := self.listing.folder) and (entries := self.listing.chosen):
            sources = [folder.path_of(entry) for entry in entries]
            if home := next((path for path in sources if holds_home_by_path(folder.cluster, path)), None):
                text = f"{printable(WholeHome.at(folder.cluster, home, sources).title)}."
                question = Confirm("Download your home folder?", text, "Download all of it", "Not now")
                self.app.push_screen(question, download)
            else:
                download(True)

    def action_upload(self) -> None:
        if folder := self.listing.folder:
            self.app.push_screen(
                AskUpload(folder.cluster, folder.path),
                lambda request: (
                    self.transfers.add(folder.cluster, request, then=lambda _: folder.reload())
                    if request
                    else None
                ),
            )

    def action_open_file(self) -> None:
        def fetch(agreed: bool | None) -> None:
            if agreed and folder and entry:
                self.transfers.fetch_and_open(
                    folder.cluster, folder.path_of(entry), self._destination(folder)
                )

        folder, entry = self.listing.folder, self._file_for("opened")
        if entry and entry.size > _CONFIRM_OPEN_ABOVE_BYTES:
            text = f"{printable(entry.name)} has {format_size(entry.size)}, which must be downloaded first."
            self.app.push_screen(Confirm("Open a large file?", text, "Download and open", "Not now"), fetch)
        else:
            fetch(True)

    def action_follow_file(self) -> None:
        if (folder := self.listing.folder) and (entry := self._file_for("followed")):
            location = (folder.cluster, folder.path_of(entry), self.listing.job)
            self.app.push_screen(FollowView(self.monitor, self.feed, self.transfers, *location))

    def action_edit_file(self) -> None:
        if (folder := self.listing.folder) and (entry := self._file_for("edited")) and not self._editing:
            self._editing = True
            self.app.run_worker(self._toast_errors(self._edit(folder, entry)))

    async def _edit(self, folder: LiveFolder, entry: FileEntry) -> None:
        async def agrees(risk: str) -> bool | None:
            heading = f"Save {printable(entry.name)} in place?"
            return await self.app.push_screen_wait(ConfirmLater(heading, risk, "Save", "Keep a local copy"))

        edit = Edit(folder.cluster, folder.path_of(entry))
        try:
            await edit.fetch()
            with self.monitor.acting():
                await with_terminal(self, edit.edit)
                written = await edit.write_back(agrees)
        finally:
            self._editing = False
            folder.reload()
        toast(
            self, f"Saved {entry.name} on {folder.cluster.name}" if written else f"{entry.name} is unchanged"
        )

    async def _toast_errors(self, work: Coroutine[None, None, None]) -> None:
        try:
            await work
        except SlurmtuiError as error:
            toast(self, str(error), "error" if isinstance(error, ActionFailed) else "warning")

    def _file_for(self, purpose: str) -> FileEntry | None:
        entry = self.listing.current
        if entry and entry.kind is not FileKind.FILE:
            toast(self, f"{entry.label} is not a file, so it cannot be {purpose}")
            return None
        return entry

    def _destination(self, folder: LiveFolder) -> Path:
        return destination_for(self.transfers.download_dir, folder.cluster, self.listing.job, folder.path)

    def _go_to_listing(self) -> None:
        self.remove_class("reading")
        self.set_focus(self.listing)
        self._filter.display = bool(self._filter.value.strip())

    def _follow_cursor(self) -> None:
        folder, entry, job = self.listing.folder, self.listing.current, self.listing.job
        self._preview.show((folder.cluster, folder.path_of(entry), entry) if folder and entry else None)
        changed = (
            line(f"• changed during job {job.id}", "good")
            if job and entry and changed_during(job, entry)
            else None
        )
        self._about.show(
            line(
                entry.label if entry else "",
                "accent" if self.focused is self._preview else "plain",
                bold=True,
            ),
            changed,
        )
        self.draw_bars()

    def on_descendant_focus(self) -> None:
        self._follow_cursor()
