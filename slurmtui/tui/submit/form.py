"""The submit form, beside the script that it makes. A refusal leaves it open, with all that was typed."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Input, Static

from slurmtui.base.units import format_size
from slurmtui.config.job_file import is_job_file
from slurmtui.config.paths import local_path
from slurmtui.config.toml_file import WrongKey
from slurmtui.errors import NameTaken, SlurmtuiError, Unreachable
from slurmtui.model.job import Job
from slurmtui.model.limits import ClusterLimits
from slurmtui.model.question import attended
from slurmtui.model.spec import Resources
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import current_folder
from slurmtui.services.monitor import Monitor
from slurmtui.services.submit.draft import FIELDS, OPTIONS, WHAT, WITH_DEFAULTS, Draft, Kind, defaults
from slurmtui.services.submit.plan import PlanRequest, SubmitPlan, new_tag, plan, rank
from slurmtui.services.submit.submitter import Submitter
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.questions import Ask, Confirm
from slurmtui.tui.submit.fields import KINDS, LAYOUT, USUAL, WHAT_LOOKS, FormRow, PickFile, ScriptView
from slurmtui.tui.theme import error_text, key_hints, line

_SETTLE_SECONDS = 0.2
_EVERYWHERE = "deal out over all"
_WAITS = ("nothing", "marked to succeed", "marked to end")


class SubmitForm(Dialog[Submitter]):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "send"),
        Binding("down", "step(1)"),
        Binding("up", "step(-1)"),
        Binding("ctrl+o", "pick"),
        Binding("ctrl+s", "save"),
        Binding("ctrl+t", "soonest"),
    ]
    DEFAULT_CSS = """
    SubmitForm {
        #frame { width: 100%; max-width: 150; height: 100%; max-height: 36; padding: 0 0 0 1; }
        #sides { height: 1fr; }
        #rows { width: 1fr; max-width: 60; scrollbar-size-vertical: 1; margin-right: 1; }
        ScriptView { width: 1fr; }
        #result { display: none; height: auto; max-height: 8; }
    }
    """
    heading = "Submit a job"
    hints = (("Enter", "Submit"), ("^O", "Pick or load"), ("^S", "Save"), ("^T", "Soonest"), ("Esc", "Close"))

    def __init__(
        self, monitor: Monitor, cluster: str | None, draft: Draft, marked: Sequence[Job] = (), note: str = ""
    ) -> None:
        super().__init__()
        self._monitor = monitor
        self._workspace = monitor.workspace
        self._first_cluster = cluster
        self.draft = draft
        self._marked = marked
        self._note = note
        self._rows = {field: FormRow(field) for field in LAYOUT}
        self._script, self._result = ScriptView(), Static(id="result")
        self._tag = new_tag()
        self._asked = Resources()
        self._busy = self._has_tried = False
        self._warned_of: dict[str, str] = {}
        self._in_doubt: Submitter | None = None
        """A submit whose outcome is not known. Enter takes it up as it was, whatever is typed since."""

    def compose(self) -> ComposeResult:
        with Vertical(id="frame") as frame:
            frame.border_title, frame.border_subtitle = line(self.heading, bold=True), key_hints(*self.hints)
            yield Horizontal(
                VerticalScroll(*self._rows.values(), id="rows", can_focus=False), self._script, id="sides"
            )
            yield self._result

    def on_mount(self) -> None:
        self._rows["cluster"].fill(
            self._first_cluster or "", [each.name for each in self._workspace.clusters]
        )
        self._rows["after"].fill(_WAITS[0], _WAITS)
        self._rows["after"].display = bool(self._marked)
        self._show_draft(self.draft)
        self._say(line(self._note, "warning"))
        self.set_focus(self._rows[OPTIONS if self.draft.kind is Kind.ORIGINAL else WHAT].entry)

    def on_choice_changed(self) -> None:
        self._take_values()

    def on_input_changed(self) -> None:
        self._take_values()

    def on_input_submitted(self) -> None:
        self.action_send()

    def action_step(self, step: int) -> None:
        """Among the fields. Tab also reaches the script."""
        (self.focus_next if step > 0 else self.focus_previous)("Input, Choice")

    def action_send(self) -> None:
        if not self._busy:
            self._take_values()
            self._busy = self._has_tried = True
            self._send()

    def action_close(self) -> None:
        # Closing now would leave it unknown whether there is a job.
        if not self._monitor.actions_under_way or not self._busy:
            super().action_close()

    @property
    def _clusters(self) -> list[Cluster]:
        name = self._rows["cluster"].value
        return self._workspace.clusters if name == _EVERYWHERE else [self._workspace.cluster(name)]

    def _show_draft(self, draft: Draft) -> None:
        self.draft = draft
        kinds = [label for kind, label in KINDS.items() if kind is not Kind.ORIGINAL or draft.origin]
        self._rows["kind"].fill(KINDS[draft.kind], kinds)
        for field, value in draft.values.items():
            self._rows[field].fill(value)
        self._take_values()

    def _take_values(self) -> None:
        draft, rows = self.draft, self._rows
        draft.kind = next(kind for kind, label in KINDS.items() if label == rows["kind"].value)
        for field in FIELDS:
            draft.values[field] = rows[field].value
            rows[field].display = draft.has(field)
        label, placeholder = WHAT_LOOKS[draft.kind]
        # Its width is fixed, and a layout for each key would make typing lag.
        rows[WHAT].label.update(Content(label), layout=False)
        rows[WHAT].disabled = draft.kind is Kind.ORIGINAL
        for field, text in (
            (WHAT, placeholder),
            ("workdir", self._usual_folder()),
        ):
            rows[field].query_one(Input).placeholder = text
        if not self._busy:
            self._check_soon()

    def _usual_folder(self) -> str:
        if containers := self._clusters[0].containers:
            return containers.usual_folder or "the container's own"
        return "the script's folder" if self.draft.kind is Kind.REMOTE else "the home folder"

    @work(group="checking", exclusive=True)
    async def _check_soon(self) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)
        await self._check(connect=False)

    async def _check(self, *, connect: bool) -> tuple[SubmitPlan | None, dict[str, str]]:
        """Shows the mistakes and the script. With a plan, what it returns beside that are only limits."""
        draft, planned = self.draft.copy(), None
        mistakes = await asyncio.to_thread(draft.mistakes)
        # What was shown stays while a value is half typed.
        shows_defaults = not mistakes
        try:
            if connect:
                await self._clusters[0].connect()
            offer = await self._offer()
            if not mistakes:
                planned = await plan(self._clusters, await self._request(draft), connect=connect)
                await self._script.show_plan(planned)
                self._asked = self._clusters[0].scheduler.requested_resources(planned.parts[0].submission)
                self._show_choices(offer)
                for key, text in planned.parts[0].excesses(offer).items():
                    mistakes[f"resources.{key}" if f"resources.{key}" in self._rows else OPTIONS] = text
            else:
                self._script.show_words("The script appears here once the form has no mistakes.")
        except SlurmtuiError as error:
            mistakes |= self._placed(draft, error)
        for field, row in self._rows.items():
            row.show_mistake(mistakes.get(field, ""))
        if shows_defaults:
            shown = defaults(draft, planned.parts[0]) if planned else {}
            for field in WITH_DEFAULTS:
                self._rows[field].show_default(shown.get(field))
        return planned, mistakes

    def _placed(self, draft: Draft, error: SlurmtuiError) -> dict[str, str]:
        """Beside its field if it has one, and else in place of the script."""
        field = draft.field_for(error.key) if isinstance(error, WrongKey) else None
        if field and isinstance(error, WrongKey) and not is_job_file(draft.values[WHAT]):
            self._script.show_words("The script appears here once there is something to run.")
            is_only_empty = not draft.values[field].strip() and not self._has_tried
            return {} if is_only_empty else {field: f"{error.problem.capitalize()}. {error.hint}"}
        self._script.show_words(str(error))
        field = draft.field_at_fault(error)
        return {field: error.title} if field else {}

    async def _request(self, draft: Draft) -> PlanRequest:
        spec, waits = await asyncio.to_thread(draft.spec), self._rows["after"].value
        names = [each.name for each in self._workspace.clusters]
        self._rows["cluster"].fill(
            self._rows["cluster"].value, [*names, _EVERYWHERE] if spec.sweep and names[1:] else names
        )
        after = () if waits == _WAITS[0] else self._marked
        return PlanRequest(
            spec=spec, after=after, after_any_end=waits == _WAITS[2], tag=self._tag, origin=draft.repeats
        )

    async def _offer(self) -> ClusterLimits:
        try:
            offer = await self._clusters[0].scheduler.cluster_limits()
        except Unreachable:
            offer = ClusterLimits()
        self._show_choices(offer)
        return offer

    def _show_choices(self, offer: ClusterLimits) -> None:
        rows = self._rows
        partition = offer.partition(rows["resources.partition"].value or self._asked.partition)
        for key, options in (
            ("partition", [each.name for each in offer.partitions]),
            ("account", sorted(offer.qos_by_account)),
            ("qos", offer.qos(rows["resources.account"].value or self._asked.account)),
            ("gpu_type", sorted(partition.gpus) if partition else []),
        ):
            rows[f"resources.{key}"].fill(rows[f"resources.{key}"].value, [USUAL, *options])

    @work(group="sending")
    async def _send(self) -> None:
        self.workers.cancel_group(self, "checking")
        try:
            if self._in_doubt:
                return await self._deliver(self._in_doubt)
            self._say(line("Checking…", "muted"))
            with attended():
                planned, mistakes = await self._check(connect=True)
            if planned is None:
                self._say(
                    line(
                        "Nothing was submitted: "
                        + ("fix what is marked." if mistakes else "the right side says why."),
                        "bad",
                    )
                )
            elif mistakes and mistakes != self._warned_of:
                # A QOS can lift a partition's limit.
                self._warned_of = mistakes
                self._say(
                    line("It asks for more than is offered. Enter again submits it all the same.", "warning")
                )
            else:
                await self._send_checked(planned)
        except SlurmtuiError as error:
            self._tag = new_tag()
            advice = " There may be a job. Enter looks again, and never makes a second."
            self._say(error_text(error) + line(advice if self._in_doubt else "", "accent"))
        finally:
            self._busy = False

    async def _send_checked(self, planned: SubmitPlan) -> None:
        submitter = Submitter(
            list(dict.fromkeys(part.cluster for part in planned.parts)),
            planned.request,
            self._workspace.config.download_dir,
            may_upload=self._may_upload,
            may_replace=self._may_replace,
        )
        await self._deliver(submitter, planned)

    async def _may_upload(self, surprise: str) -> bool:
        return bool(
            await self.app.push_screen_wait(Confirm("Upload all this?", surprise, "Upload", "Not now"))
        )

    async def _may_replace(self, taken: NameTaken) -> bool:
        taken.hint = "Give this one another name."
        question = Confirm("Replace the job?", f"{taken.title}.\n{taken.detail}", "Replace", "Keep")
        return bool(await self.app.push_screen_wait(question))

    async def _deliver(self, submitter: Submitter, planned: SubmitPlan | None = None) -> None:
        def say_progress() -> None:
            upload = submitter.upload
            done = (
                f"Uploading the code: {format_size(upload.done_bytes)} of {format_size(upload.total_bytes)}."
                if upload
                else ""
            )
            self._say(line(f"{done or 'Submitting…'} This stays open until the cluster answers.", "muted"))

        say_progress()
        timer = self.set_interval(0.3, say_progress)
        try:
            is_sent = await self._monitor.submit(submitter, planned)
        finally:
            self._in_doubt = submitter if submitter.in_doubt else None
            timer.stop()
        if is_sent:
            self.answer(submitter)
        else:
            self._say(Content())

    async def on_unmount(self) -> None:
        if self._in_doubt:
            await self._in_doubt.close()

    @work(group="errand", exclusive=True)
    async def action_soonest(self) -> None:
        self._say(line("Asking each cluster…", "muted"))
        try:
            estimates = await rank(
                self._workspace.clusters, await self._request(self.draft.copy()), connect=False
            )
        except SlurmtuiError as error:
            return self._say(error_text(error))
        width = max(len(each.cluster) for each in estimates)
        if estimates[0].seconds is not None:
            self._rows["cluster"].fill(estimates[0].cluster)
            self._take_values()
        rows = (
            line(f"{each.cluster:<{width}}  {each.words}", "bad" if each.seconds is None else "good")
            for each in estimates
        )
        return self._say(Content("\n").join([line("Where it would start soonest", bold=True), *rows]))

    @work(group="errand", exclusive=True)
    async def action_pick(self) -> None:
        try:
            if self.draft.kind is Kind.REMOTE:
                cluster = self._clusters[0]
                picker = PickFile(
                    f"A script on {cluster.name}",
                    cluster,
                    cluster.absolute(self.draft.values["workdir"].strip()),
                )
            else:
                picker = PickFile(
                    "A script, or a job file to load",
                    self._workspace.this_machine,
                    str(self.draft.path.parent),
                )
            if not (path := await self.app.push_screen_wait(picker)):
                return
            if is_job_file(path) and self.draft.kind is not Kind.REMOTE:
                self._show_draft(await asyncio.to_thread(Draft.load, Path(path)))
                self._say(line(f"Loaded {path}", "muted"))
            else:
                self.draft.kind = Kind.REMOTE if self.draft.kind is Kind.REMOTE else Kind.LOCAL
                self.draft.values[WHAT] = path
                self._show_draft(self.draft)
        except SlurmtuiError as error:
            self._say(error_text(error))

    @work(group="errand", exclusive=True)
    async def action_save(self) -> None:
        def as_path(typed: str) -> Path:
            name = typed.strip()
            return local_path(name if is_job_file(name) else f"{name}.toml", current_folder())

        question = Ask("Save as a job file", "A path on this machine.", as_path, str(self.draft.path))
        if not (target := await self.app.push_screen_wait(question)):
            return
        replacing = Confirm(
            "Replace the file?", f"{target} exists. Its comments are not kept.", "Replace", "Keep"
        )
        if await asyncio.to_thread(os.path.exists, target) and not await self.app.push_screen_wait(replacing):
            return
        try:
            await asyncio.to_thread(self.draft.copy().save, target)
            self._say(line(f"Saved {target}", "good"))
        except SlurmtuiError as error:
            self._say(error_text(error))

    def _say(self, text: Content) -> None:
        self._result.display = bool(text)
        self._result.update(text)
