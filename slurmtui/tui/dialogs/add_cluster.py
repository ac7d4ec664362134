"""Adds a cluster in two stages: choose and test a host, then confirm what was found."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Input, Static
from textual.worker import Worker

from slurmtui.errors import SlurmtuiError
from slurmtui.model.question import attended
from slurmtui.services.add_cluster import (
    NOT_DETECTED,
    SCHEDULER_NAMES,
    ClusterProbe,
    HostSuggestion,
    known_hosts,
    matching_hosts,
)
from slurmtui.services.doctor import Check, CheckStep, Verdict
from slurmtui.services.monitor import Monitor
from slurmtui.tui.dialogs.dialog import Dialog, field
from slurmtui.tui.theme import error_text, keep_end, key_hints, line, paragraph
from slurmtui.tui.widgets.grid import Column, Grid
from slurmtui.tui.widgets.inputs import Choice

_COLUMNS: list[Column[HostSuggestion]] = [
    Column("Name", lambda suggestion: (suggestion.label, "plain"), 20, 30),
    Column(
        "Address",
        lambda suggestion: (" · ".join(filter(None, (suggestion.hostname, suggestion.note))), "muted"),
        30,
        50,
    ),
]
_SHOWN_STEPS = (CheckStep.RESOLVE, CheckStep.SHELL, CheckStep.SCHEDULER)
_PATH_WIDTH = 52
_WELCOME = "Where do your jobs run? Choose an ssh host or this machine, or type one."
_DEMO = "No cluster yet? Quit and run `slurmtui demo`."


class AddCluster(Dialog[str]):
    """The dialog that adds a cluster. Its result is the name that was saved."""

    AUTO_FOCUS = "#host"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "proceed"),
        Binding("down", "step(1)"),
        Binding("up", "step(-1)"),
    ]
    DEFAULT_CSS = """
    AddCluster {
        /* Held at the top, so that the field stays put while the list shrinks. */
        align: center top;
        #frame { margin-top: 1; }
        #choosing, #confirming { height: auto; }
        Grid { height: auto; max-height: 11; background: $surface; }
        &.explaining Grid { max-height: 4; }
        Grid > .grid--cursor { background: $primary 30%; }
        #confirming, &.confirming #choosing { display: none; }
        &.confirming #confirming { display: block; }
    }
    """

    def __init__(self, monitor: Monitor) -> None:
        super().__init__()
        self._monitor = monitor
        self._workspace = monitor.workspace
        self._first = not self._workspace.clusters
        self.heading = "Welcome to slurmtui" if self._first else "Add a cluster"
        self._known_hosts: list[HostSuggestion] = []
        self._probe: ClusterProbe | None = None
        self._testing: Worker[None] | None = None
        self._checks: list[Check] = []
        self._runs_commands = self._saving = self._scheduler_chosen = False
        self._suggestions: Grid[HostSuggestion] = Grid(lambda suggestion: suggestion.label)
        self._suggestions.can_focus = False
        self._host = Input(id="host", placeholder="an alias, or [user@]host[:port]", compact=True)
        self._cluster_name = Input(id="name", compact=True)
        self._scheduler = Choice(SCHEDULER_NAMES, id="scheduler")
        self._setup = Input(id="setup", placeholder="optional, such as: module load slurm", compact=True)
        self._result = Static(classes="spaced")

    def compose_body(self) -> ComposeResult:
        with Vertical(id="choosing"):
            yield Static(line(_WELCOME))
            yield field("Host", self._host).add_class("spaced")
            yield self._suggestions.add_class("spaced")
        with Vertical(id="confirming"):
            yield field("Name", self._cluster_name)
            yield field("Scheduler", self._scheduler)
            yield field("Setup", self._setup)
        yield self._result

    async def on_mount(self) -> None:
        self._show_status()
        # Awaited here, so that keys typed ahead find the list complete.
        self._known_hosts = await known_hosts(self._workspace.config)
        self._filter()

    async def on_unmount(self) -> None:
        if self._probe:
            await self._probe.close()

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._host:
            self._filter()
            if not self._testing and not self._confirming:
                self._show_status()
        self._show_hints()

    def on_choice_changed(self) -> None:
        self._scheduler_chosen = True
        self._show_hints()

    def on_input_submitted(self) -> None:
        self.action_proceed()

    def on_grid_activated(self) -> None:
        self.action_proceed()

    def action_step(self, step: int) -> None:
        if not self._confirming:
            self._suggestions.move(step)
        elif step > 0:
            self.focus_next()
        else:
            self.focus_previous()

    def action_proceed(self) -> None:
        if self._testing or self._saving:
            return
        if self._confirming and self._probe and self._is_tested:
            self._saving = True
            self.run_worker(self._save(self._probe))
        elif suggestion := self._suggestions.current:
            host = self._probe.config.host if self._confirming and self._probe else suggestion.host
            self._testing = self.run_worker(self._test(host))
            self._show_status(line(f"Testing {host or 'this machine'}…", "accent"))

    def action_close(self) -> None:
        if self._testing:
            self._testing.cancel()
            self._testing = None
            self._show_status(line("The test was stopped.", "muted"))
        elif self._saving:
            return
        elif self._confirming:
            self.remove_class("confirming")
            self.set_focus(self._host)
            self._show_status()
        else:
            super().action_close()

    @property
    def _confirming(self) -> bool:
        return self.has_class("confirming")

    @property
    def _is_tested(self) -> bool:
        """Whether the current settings have been tested, as they must be before they are saved."""
        if not (self._probe and self._runs_commands):
            return False
        config = self._probe.config
        return (config.setup or "", config.scheduler) == (self._setup.value.strip(), self._scheduler.value)

    def _filter(self) -> None:
        self._suggestions.show(matching_hosts(self._known_hosts, self._host.value), _COLUMNS)
        self._suggestions.place_cursor(0)

    async def _test(self, host: str | None) -> None:
        self._checks, self._runs_commands = [], False
        try:
            probe = await self._probe_for(host)
        except SlurmtuiError as error:
            self._testing = None
            return self._show_status(error_text(error))
        chosen = SCHEDULER_NAMES[self._scheduler.index] if self._scheduler_chosen else None
        setup = self._setup.value.strip() if self._confirming else ""
        with attended():
            self._runs_commands = await probe.test(self._checks.append, setup, chosen)
        self._testing = None
        if self._runs_commands:
            self._scheduler.index = SCHEDULER_NAMES.index(probe.config.scheduler)
            self._scheduler.refresh()
            if not self._confirming:
                self._setup.value = ""
                self.add_class("confirming")
                self.set_focus(self._setup if probe.found_none else self._cluster_name)
        return self._show_status(*self._findings(probe))

    async def _probe_for(self, host: str | None) -> ClusterProbe:
        """Returns the probe for a host. It is reused for the same host, so that its login is kept."""
        if not self._confirming:
            self._scheduler_chosen = False
        if self._probe is None or self._probe.config.host != host:
            earlier, self._probe = self._probe, ClusterProbe(self._workspace, host)
            self._cluster_name.value = self._probe.suggested_name
            if earlier:
                await earlier.close()
        return self._probe

    async def _save(self, probe: ClusterProbe) -> None:
        try:
            cluster = await probe.save(self._cluster_name.value.strip())
        except SlurmtuiError as error:
            self._saving = False
            self.set_focus(self._cluster_name)
            self._show_status(error_text(error))
        else:
            self._monitor.watch(cluster)
            self.answer(cluster.name)

    def _findings(self, probe: ClusterProbe) -> list[Content]:
        shown = [
            check for check in self._checks if check.verdict is Verdict.PASSED and check.step in _SHOWN_STEPS
        ]
        parts = [_check_line(check) for check in shown if self._confirming]
        gap = [Content()] if parts else []
        if error := self._checks[-1].error:
            return [*parts, *gap, error_text(error)]
        if not probe.found_none:
            path = keep_end(str(self._workspace.config_path), _PATH_WIDTH)
            return [*parts, *gap, line(f"It will be saved in {path}", "muted")]
        # What a mistaken setup line printed is the best clue to it.
        last_stderr = probe.startup_output.split("\n")[-2:] if probe.config.setup else []
        return [
            *parts,
            *gap,
            line("No scheduler was found.", "warning", bold=True),
            *(line(text, "muted") for text in last_stderr if text),
            paragraph(
                "If it needs a module load, type that under Setup and test again.\n"
                f"{' or '.join(NOT_DETECTED).capitalize()} is not auto-detected: choose it under Scheduler.\n"
                "If you save now, jobs will run directly on that machine."
            ),
        ]

    def _show_status(self, *lines: Content) -> None:
        if not lines and self._first:
            lines = (line(_DEMO, "muted"),)
        self.set_class(any("\n" in text.plain for text in lines), "explaining")
        self._result.display = bool(lines)
        self._result.update(Content("\n").join(lines))
        self._show_hints()

    def _show_hints(self) -> None:
        if self._testing:
            hints = [("Esc", "Stop")]
        elif not self._confirming:
            hints = [("Enter", "Test"), ("↑↓", "Choose"), ("Esc", "Close")]
        else:
            save = "Save anyway" if any(check.error for check in self._checks) else "Save"
            enter = save if self._is_tested else "Test again"
            hints = [("Enter", enter), ("↑↓", "Field"), ("←→", "Choose"), ("Esc", "Back")]
        self.query_one("#frame").border_subtitle = key_hints(*hints)


def _check_line(check: Check) -> Content:
    return line(f"{check.verdict.value} ", "good") + line(check.finding)
