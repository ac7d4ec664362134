"""The app: runs the monitor, and switches between the views."""

import asyncio
import gc
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol, runtime_checkable

from textual import events
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.screen import Screen

from slurmtui.base.text import counted, first_few
from slurmtui.config.keys import ACTIONS, Scope
from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.model.question import Prompter
from slurmtui.services.local import never_wait_for_threads
from slurmtui.services.monitor import Monitor
from slurmtui.services.preferences import SavedPreferences
from slurmtui.services.table_feed import TableFeed
from slurmtui.services.workspace import Workspace
from slurmtui.tui.jobs.view import JobsView
from slurmtui.tui.keys import Typeahead, bindings
from slurmtui.tui.login import AppPrompter
from slurmtui.tui.terminal import TerminalApp
from slurmtui.tui.theme import paragraph
from slurmtui.tui.toasts import toast
from slurmtui.tui.transfer_controller import TransferController
from slurmtui.tui.views import SideView, cluster_report
from slurmtui.tui.widgets.lines import LineView

# Dialogs and the other views are imported when they are opened, for a quick start.
if TYPE_CHECKING:
    from slurmtui.tui.dialogs.questions import Confirm
    from slurmtui.tui.files.view import FilesView
    from slurmtui.tui.transfers import TransfersView

# Logging in keeps the interpreter busy, so the cached rows are drawn first.
_LOGIN_DELAY = 0.025
_WAIT_FOR_FIRST_ROWS = 0.08
_HEAD_START_OF_LOGINS = 0.03
# Their code loads after a quick first poll, and they miss nothing meanwhile.
_NOTIFICATIONS_DELAY = 0.5
_WARNING_SECONDS = 30
_GC_DELAY = 1
_THEMES = {False: "textual-dark", True: "textual-light"}


@runtime_checkable
class Overlay(Protocol):
    """A view that covers the jobs view, and shows the same clusters."""

    scope: Scope

    def show_snapshots(self) -> None: ...


class SlurmtuiApp(TerminalApp):
    """The Textual app: owns the monitor, the views and the app-wide keys."""

    TITLE = "slurmtui"
    # Our palette is opened through the key table, so that it can be rebound and never covers a dialog.
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [*bindings(Scope.APP), Binding("ctrl+c", "quit", priority=True)]
    CSS = """
    * { scrollbar-background: $background; scrollbar-color: $foreground 25%; }
    #title, #hints { background: $panel; }
    #problems { height: auto; max-height: 40%; padding: 0 1; background: $warning 10%; }
    Toast { padding: 0 1; width: auto; min-width: 60; max-width: 70%; }
    /* Its height is measured without its unseen scrollbar, so a wrapped line could hide the last toast. */
    ToastRack { scrollbar-size-vertical: 0; padding-right: 2; }
    """

    def __init__(
        self,
        open_workspace: Callable[[Prompter], Workspace],
        *,
        banner: str = "",
        first_script: str = "",
        instead_of_adding: str = "",
        preferences_file: Path | None = None,
    ) -> None:
        """`banner` is shown above the grid, and the submit form opens with `first_script` filled in.

        Where the config is temporary, `instead_of_adding` is what the key for adding a cluster says.
        """
        super().__init__()
        self._instead_of_adding = instead_of_adding
        self._typeahead = Typeahead(self)
        self._quit_question: Confirm | None = None
        self._prompter = AppPrompter(self)
        self.workspace = open_workspace(self._prompter)
        self.workspace.warn = lambda text: toast(self, text, "warning", _WARNING_SECONDS)
        preferences = SavedPreferences(preferences_file)
        self.theme = _THEMES[preferences.current.light]
        self.monitor = Monitor(
            self.workspace, preferences.current.window, partial(asyncio.sleep, _LOGIN_DELAY)
        )
        self._feed = TableFeed(self.monitor)
        self._feed.listeners.append(self._update_overlays)
        self._transfers = TransferController(self, self.monitor)
        self.view = JobsView(self.monitor, self._feed, self._transfers, preferences, banner, first_script)

    def get_default_screen(self) -> JobsView:
        return self.view

    async def on_load(self) -> None:
        never_wait_for_threads()
        self.run_worker(self.monitor.run())
        self.run_worker(self._feed.run())
        # Painting an empty grid first would take longer than the store does, and would slow its thread.
        await self.monitor.until_opened(_WAIT_FOR_FIRST_ROWS)
        if not any(snapshot.jobs for snapshot in self.monitor.snapshots):
            # With nothing to show, logins go first. The screen is built while they wait for other programs.
            await asyncio.sleep(_HEAD_START_OF_LOGINS)

    def on_mount(self) -> None:
        self.set_keymap(self.workspace.config.keys)
        self._prompter.follow_screens()
        self.set_timer(_GC_DELAY, _resume_gc)
        self.set_timer(_NOTIFICATIONS_DELAY, self._start_notifications)
        if not self.workspace.clusters:
            self.action_add_cluster()

    def _start_notifications(self) -> None:
        from slurmtui.tui.notifications import AppChannels

        if self.is_running:  # The app's own timers outlive its screens.
            self.monitor.notify(AppChannels(self, self.monitor).channels)

    def _update_overlays(self) -> None:
        for screen in self.screen_stack[1:]:
            if isinstance(screen, Overlay) and screen.is_mounted:
                screen.show_snapshots()

    async def on_unmount(self) -> None:
        self.workers.cancel_all()
        await self.monitor.close()
        await self.workspace.close()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent | events.Paste) and not self.screen_stack:
            # Typed after the key that quits.
            return
        if isinstance(event, events.Key) and not event.is_forwarded and self._typeahead.is_idle:
            view = self.focused
            if isinstance(view, LineView) and view.move_at_once(event.key):
                self.monitor.note_activity(answered=True)
                return
        if isinstance(event, events.Key | events.MouseDown | events.AppFocus):
            self.monitor.note_activity()
        if not (
            self._typeahead.holds_back(event)
            or self._prompter.takes_key(event)
            or self._prompter.swallows(event)
        ):
            await super().on_event(event)

    @property
    def _scope(self) -> Scope:
        screen = self.screen
        return screen.scope if isinstance(screen, Overlay) else self.view.scope

    @cached_property
    def files(self) -> "FilesView":
        from slurmtui.tui.files.view import FilesView

        self.install_screen(view := FilesView(self.monitor, self._feed, self._transfers), "files")
        return view

    @cached_property
    def _transfers_view(self) -> "TransfersView":
        from slurmtui.tui.transfers import TransfersView

        self.install_screen(view := TransfersView(self.monitor, self._feed, self._transfers), "transfers")
        return view

    @cached_property
    def _nodes_view(self) -> SideView:
        from slurmtui.tui.nodes import NodesView

        self.install_screen(view := NodesView(self.monitor, self._feed, self._transfers), "nodes")
        return view

    def action_nodes_view(self) -> None:
        self._show(self._nodes_view)

    def on_jobs_view_browse(self, event: JobsView.Browse) -> None:
        job = event.job
        clusters = sorted(self.workspace.clusters, key=lambda cluster: not cluster.connected)
        try:
            cluster = self.workspace.cluster(job.cluster) if job else clusters[0] if clusters else None
            if cluster is None:
                raise UsageError("There is no cluster whose files could be shown")
            folder = event.folder or (job and job.workdir) or cluster.start_folder
        except SlurmtuiError as error:
            toast(self, str(error), "warning")
        else:
            self.files.open_at(cluster, job, folder, event.name, prefers_out=not event.folder)
            self._show(self.files)

    def action_jobs_view(self) -> None:
        self._show(self.view)

    def action_files_view(self) -> None:
        if self.files.listing.folder:
            self._show(self.files)
        else:
            self.on_jobs_view_browse(JobsView.Browse(self.view.grid.current))

    def action_transfers_view(self) -> None:
        self._transfers_view.reset_cursor()
        self._show(self._transfers_view)

    def _show(self, view: Screen[None]) -> None:
        """Brings a view to the top of the screen stack. Esc then leads back to the view before."""
        if view not in self.screen_stack:
            self.push_screen(view)
        while self.screen is not view:
            self.pop_screen()

    def action_theme(self) -> None:
        light = self.current_theme.dark
        self.theme = _THEMES[light]
        self.view.remember(light=light)

    def action_palette(self) -> None:
        from slurmtui.tui.palette import Palette

        self.push_screen(Palette(id="--command-palette"))

    def action_help(self) -> None:
        from slurmtui.tui.dialogs.pages import Page, help_text

        text = help_text(self.workspace.config.keys, self._scope)
        self.push_screen(Page("Keys", lambda: text))

    def action_clusters(self) -> None:
        from slurmtui.tui.dialogs.pages import ClustersPage

        keys = self.workspace.config.keys
        self.push_screen(ClustersPage(lambda: cluster_report(self.monitor.snapshots), keys))

    def action_add_cluster(self) -> None:
        from slurmtui.tui.dialogs.add_cluster import AddCluster
        from slurmtui.tui.dialogs.pages import Page

        if self._instead_of_adding:
            self.push_screen(Page("Add a cluster", lambda: paragraph(self._instead_of_adding)))
        else:
            self.push_screen(AddCluster(self.monitor), self._announce_cluster)

    def _announce_cluster(self, name: str | None) -> None:
        if name is None:
            return
        lines = [f"Saved {name} in {self.workspace.config_path}"]
        saved = self.workspace.config.clusters
        if unsaved := [cluster.name for cluster in self.workspace.clusters if cluster.name not in saved]:
            lines.append(f"To see {', '.join(unsaved)} next time as well, add that too.")
        toast(self, "\n".join(lines))

    def action_command_log(self) -> None:
        from slurmtui.tui.dialogs.pages import CommandLogPage

        self.push_screen(CommandLogPage(self.workspace.command_log))

    async def action_quit(self) -> None:
        from slurmtui.tui.dialogs.questions import Confirm

        unfinished = []
        if transfers := len(self.monitor.transfers.under_way):
            later = " Unfinished transfers resume at the next start." if self.workspace.state_folder else ""
            unfinished.append(f"Quitting stops {counted(transfers, 'transfer')}.{later}")
        if forwarded := self.view.grid.forwarded:
            ports = ", ".join(first_few([f"{port} of {job.ref}" for job, port in forwarded], 4))
            unfinished.append(f"Quitting closes {counted(len(forwarded), 'forwarded port')}: {ports}.")
        if self.monitor.actions_under_way:
            unfinished.append("The scheduler has not confirmed a submit or change. It may still take effect.")
        # Pressing the key a second time quits without an answer.
        if not unfinished or self.screen is self._quit_question:
            return self.exit()
        self._quit_question = Confirm("Quit?", "\n".join(unfinished), "Quit", "Stay")
        self.push_screen(self._quit_question, lambda agreed: self.exit() if agreed else None)
        return None

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        owners: dict[Scope, DOMNode] = {Scope.APP: self}
        if screen is self.view:
            owners |= {
                self.view.pane.tab.scope: self.view.pane.body,
                Scope.JOBS: self.view,
                Scope.GRID: self.view.grid,
            }
        elif isinstance(screen, SideView) and screen.scope is not Scope.LOG:
            owners[screen.scope] = screen
        elif screen.focused:
            owners[Scope.LOG] = screen.focused
        for name, action in ACTIONS.items():
            if owner := owners.get(action.scope):
                run = partial(self.call_later, self.run_action, name, owner)
                yield SystemCommand(name.replace("_", " ").capitalize(), action.help, run)


def _resume_gc() -> None:
    """Turns on the garbage collector, which the CLI turned off for start-up, sparing start-up's objects."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
