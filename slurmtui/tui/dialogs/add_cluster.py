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
    Column("Name", lambda offer: (offer.label, "plain"), 20, 30),
    Column(
        "Address", lambda offer: (" · ".join(filter(None, (offer.hostname, offer.note))), "muted"), 30, 50
    ),
]
_SHOWN_STEPS = (CheckStep.RESOLVE, CheckStep.SHELL, CheckStep.SCHEDULER)
_ROOM_FOR_PATH = 52
_WELCOME = "Where do your jobs run? Choose an ssh host or this machine, or type one."
_DEMO = "No cluster at hand? Quit and run `slurmtui demo`."


class AddCluster(Dialog[str]):
    """Answers with the name that was saved."""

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
        self._known: list[HostSuggestion] = []
        self._trial: ClusterProbe | None = None
        self._testing: Worker[None] | None = None
        self._checks: list[Check] = []
        self._runs_commands = self._saving = self._scheduler_chosen = False
        self._offers: Grid[HostSuggestion] = Grid(lambda offer: offer.label)
        self._offers.can_focus = False
        self._host = Input(id="host", placeholder="an alias, or [user@]host[:port]", compact=True)
        self._cluster_name = Input(id="name", compact=True)
        self._scheduler = Choice(SCHEDULER_NAMES, id="scheduler")
        self._setup = Input(id="setup", placeholder="optional, such as: module load slurm", compact=True)
        self._result = Static(classes="spaced")

    def compose_body(self) -> ComposeResult:
        with Vertical(id="choosing"):
            yield Static(line(_WELCOME))
            yield field("Host", self._host).add_class("spaced")
            yield self._offers.add_class("spaced")
        with Vertical(id="confirming"):
            yield field("Name", self._cluster_name)
            yield field("Scheduler", self._scheduler)
            yield field("Setup", self._setup)
        yield self._result

    async def on_mount(self) -> None:
        self._say()
        # Awaited here, so that keys typed ahead find the list complete.
        self._known = await known_hosts(self._workspace.config)
        self._filter()

    async def on_unmount(self) -> None:
        if self._trial:
            await self._trial.close()

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._host:
            self._filter()
            if not self._testing and not self._confirming:
                self._say()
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
            self._offers.move(step)
        elif step > 0:
            self.focus_next()
        else:
            self.focus_previous()

    def action_proceed(self) -> None:
        if self._testing or self._saving:
            return
        if self._confirming and self._trial and self._is_tested:
            self._saving = True
            self.run_worker(self._save(self._trial))
        elif offer := self._offers.current:
            host = self._trial.config.host if self._confirming and self._trial else offer.host
            self._testing = self.run_worker(self._test(host))
            self._say(line(f"Testing {host or 'this machine'}…", "accent"))

    def action_close(self) -> None:
        if self._testing:
            self._testing.cancel()
            self._testing = None
            self._say(line("The test was stopped.", "muted"))
        elif self._saving:
            return
        elif self._confirming:
            self.remove_class("confirming")
            self.set_focus(self._host)
            self._say()
        else:
            super().action_close()

    @property
    def _confirming(self) -> bool:
        return self.has_class("confirming")

    @property
    def _is_tested(self) -> bool:
        """Only what has been tested can be saved."""
        if not (self._trial and self._runs_commands):
            return False
        config = self._trial.config
        return (config.setup or "", config.scheduler) == (self._setup.value.strip(), self._scheduler.value)

    def _filter(self) -> None:
        self._offers.show(matching_hosts(self._known, self._host.value), _COLUMNS)
        self._offers.place_cursor(0)

    async def _test(self, host: str | None) -> None:
        self._checks, self._runs_commands = [], False
        try:
            trial = await self._trial_of(host)
        except SlurmtuiError as error:
            self._testing = None
            return self._say(error_text(error))
        chosen = SCHEDULER_NAMES[self._scheduler.index] if self._scheduler_chosen else None
        setup = self._setup.value.strip() if self._confirming else ""
        with attended():
            self._runs_commands = await trial.test(self._checks.append, setup, chosen)
        self._testing = None
        if self._runs_commands:
            self._scheduler.index = SCHEDULER_NAMES.index(trial.config.scheduler)
            self._scheduler.refresh()
            if not self._confirming:
                self._setup.value = ""
                self.add_class("confirming")
                self.set_focus(self._setup if trial.found_none else self._cluster_name)
        return self._say(*self._findings(trial))

    async def _trial_of(self, host: str | None) -> ClusterProbe:
        """Another test of the same host keeps its login."""
        if not self._confirming:
            self._scheduler_chosen = False
        if self._trial is None or self._trial.config.host != host:
            earlier, self._trial = self._trial, ClusterProbe(self._workspace, host)
            self._cluster_name.value = self._trial.suggested_name
            if earlier:
                await earlier.close()
        return self._trial

    async def _save(self, trial: ClusterProbe) -> None:
        try:
            cluster = await trial.save(self._cluster_name.value.strip())
        except SlurmtuiError as error:
            self._saving = False
            self.set_focus(self._cluster_name)
            self._say(error_text(error))
        else:
            self._monitor.watch(cluster)
            self.answer(cluster.name)

    def _findings(self, trial: ClusterProbe) -> list[Content]:
        shown = [
            check for check in self._checks if check.verdict is Verdict.PASSED and check.step in _SHOWN_STEPS
        ]
        parts = [_check_line(check) for check in shown if self._confirming]
        gap = [Content()] if parts else []
        if error := self._checks[-1].error:
            return [*parts, *gap, error_text(error)]
        if not trial.found_none:
            path = keep_end(str(self._workspace.config_path), _ROOM_FOR_PATH)
            return [*parts, *gap, line(f"It will be saved in {path}", "muted")]
        # What a mistaken setup line printed is the best clue to it.
        last_stderr = trial.startup_output.split("\n")[-2:] if trial.config.setup else []
        return [
            *parts,
            *gap,
            line("No scheduler was found.", "warning", bold=True),
            *(line(words, "muted") for words in last_stderr if words),
            paragraph(
                "If a command loads one, type that under Setup and test again.\n"
                f"{' or '.join(NOT_DETECTED).capitalize()} is not looked for: choose it under Scheduler.\n"
                "Saved as it is, jobs will run directly on that machine."
            ),
        ]

    def _say(self, *lines: Content) -> None:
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
