"""The submit form. A refusal leaves it open, with all that was typed."""

import shlex
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.model.submission import Receipt
from slurmtui.services.monitor import Monitor
from slurmtui.services.submit import SubmitRequest
from slurmtui.tui.dialogs.dialog import Dialog, field
from slurmtui.tui.look import error_text, line
from slurmtui.tui.widgets.choice import Choice

_HERE, _THERE = "on this machine", "on the cluster"


class SubmitForm(Dialog[Receipt]):
    AUTO_FOCUS = "#file"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "send"),
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]
    heading = "Submit a job"
    hints = (("Enter", "Submit"), ("↑↓", "Field"), ("←→", "Choose"), ("Esc", "Close"))

    def __init__(self, monitor: Monitor, cluster: str | None, script: str = "") -> None:
        super().__init__()
        self._monitor = monitor
        self._cluster = cluster
        self._script = script
        self._sending = False

    def compose_body(self) -> ComposeResult:
        names = [cluster.name for cluster in self._monitor.workspace.clusters]
        yield field("Cluster", Choice(names, self._cluster, id="cluster"))
        yield field("Script is", Choice((_HERE, _THERE), id="place"))
        yield field("Script", Input(self._script, id="file", placeholder="train.sh", compact=True))
        yield field("Run in", Input(id="workdir", placeholder="the home folder", compact=True))
        yield field("Options", Input(id="options", placeholder="such as --time=10 --gpus=1", compact=True))
        yield Static(id="result", classes="spaced")

    def on_mount(self) -> None:
        self.query_one("#result").display = False

    def on_choice_changed(self) -> None:
        self.query_one("#workdir", Input).placeholder = (
            "the script's folder" if self._on_cluster else "the home folder"
        )

    def on_input_submitted(self) -> None:
        self.action_send()

    def action_send(self) -> None:
        if not self._sending:
            self._sending = True
            self._send()

    def action_close(self) -> None:
        # Closing now would leave it unknown whether there is a job.
        if not self._sending:
            super().action_close()

    @property
    def _on_cluster(self) -> bool:
        return self.query_one("#place", Choice).value == _THERE

    @work
    async def _send(self) -> None:
        cluster = self.query_one("#cluster", Choice).value
        result = self.query_one("#result", Static)
        result.display = True
        result.update(line(f"Submitting to {cluster}… This stays open until it answers.", "muted"))
        try:
            self.answer(await self._monitor.submit(cluster, self._request()))
        except SlurmtuiError as error:
            result.update(error_text(error))
            self._sending = False

    def _request(self) -> SubmitRequest:
        file, workdir, options = (entry.value.strip() for entry in self.query(Input))
        if not file:
            raise UsageError("No script was given", hint="Type its path.")
        try:
            native_options = tuple(shlex.split(options))
        except ValueError as error:
            raise UsageError(f"Options: {error}", hint="Quote them as in a shell.") from None
        return SubmitRequest(
            file=file, on_cluster=self._on_cluster, workdir=workdir or None, native_options=native_options
        )
