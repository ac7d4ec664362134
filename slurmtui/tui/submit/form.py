"""The submit form, beside the script that it makes. An error leaves it open, with all that was typed."""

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

from slurmtui.base.text import suggest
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
from slurmtui.services.submit.clusters import SomeDown, clusters_to_use
from slurmtui.services.submit.draft import CODE, FIELDS, OPTIONS, WHAT, WITH_DEFAULTS, Draft, Kind, defaults
from slurmtui.services.submit.estimate import rank
from slurmtui.services.submit.plan import SubmitPlan, plan, plan_making_folders
from slurmtui.services.submit.recent import recent_launches
from slurmtui.services.submit.request import PlanRequest, new_tag
from slurmtui.services.submit.submitter import Submitter
from slurmtui.services.submit.workdir import MissingWorkdir, gets_new_folder, runs_folder
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.questions import Ask, Confirm, ConfirmLater
from slurmtui.tui.submit.fields import (
    DEFAULT,
    KINDS,
    LAYOUT,
    WHAT_LABELS,
    FormRow,
    PickFile,
    ScriptView,
    ask_to_spend,
    ask_to_upload,
)
from slurmtui.tui.submit.recent import PickLaunch
from slurmtui.tui.theme import error_text, key_hints, line

_DEBOUNCE_SECONDS = 0.2
_ALL_CLUSTERS = "several (split the tasks)"
_WAITS = ("nothing", "marked jobs to succeed", "marked jobs to end")


class SubmitForm(Dialog[Submitter]):
    """The submit form. Its result is the `Submitter`, once the job has been submitted."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "send"),
        Binding("down", "step(1)"),
        Binding("up", "step(-1)"),
        Binding("ctrl+o", "pick"),
        Binding("ctrl+r", "recent"),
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
    hints = (
        *(("Enter", "Submit"), ("^R", "Recent"), ("^O", "Open"), ("^S", "Save")),
        *(("^T", "Estimate start"), ("Esc", "Close")),
    )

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
        self._waiting_for = ""
        self._requested = Resources()
        self._busy = self._has_tried = False
        self._warned_of: dict[str, str] = {}
        self._uncertain: Submitter | None = None
        """The submit whose outcome is not known. Enter resumes it as it was, whatever is typed since."""

    def compose(self) -> ComposeResult:
        with Vertical(id="frame") as frame:
            frame.border_title, frame.border_subtitle = line(self.heading, bold=True), key_hints(*self.hints)
            yield Horizontal(
                VerticalScroll(*self._rows.values(), id="rows", can_focus=False), self._script, id="sides"
            )
            yield self._result

    def on_mount(self) -> None:
        self._rows["cluster"].fill(
            self._first_cluster or "", [cluster.name for cluster in self._workspace.clusters]
        )
        self._rows["after"].fill(_WAITS[0], _WAITS)
        self._rows["after"].display = bool(self._marked)
        self._show_draft(self.draft)
        self._show_status(line(self._note, "warning"))
        self.set_focus(self._rows[OPTIONS if self.draft.kind is Kind.ORIGINAL else WHAT].entry)

    def on_choice_changed(self) -> None:
        self._update_draft()

    def on_input_changed(self) -> None:
        self._update_draft()

    def on_input_submitted(self) -> None:
        self.action_send()

    def action_step(self, step: int) -> None:
        """Moves the focus among the fields. Only Tab also reaches the script."""
        (self.focus_next if step > 0 else self.focus_previous)("Input, Choice")

    def action_send(self) -> None:
        if not self._busy:
            self._update_draft()
            self._busy = self._has_tried = True
            self._send()

    def action_close(self) -> None:
        # Closing now would leave it unknown whether there is a job.
        if not self._monitor.actions_under_way or not self._busy:
            super().action_close()

    @property
    def _clusters(self) -> list[Cluster]:
        name = self._rows["cluster"].value
        if name != _ALL_CLUSTERS:
            return [self._workspace.cluster(name)]
        every = self._workspace.clusters
        return [cluster for cluster in every if cluster.name.lower() in self._typed_clusters] or every

    @property
    def _typed_clusters(self) -> list[str]:
        is_split = self._rows["cluster"].value == _ALL_CLUSTERS
        return self._rows["among"].value.lower().replace(",", " ").split() if is_split else []

    def _mistyped_cluster(self) -> dict[str, str]:
        names = [cluster.name.lower() for cluster in self._workspace.clusters]
        wrong = next((name for name in self._typed_clusters if name not in names), None)
        return {"among": f"There is no cluster {wrong}. {suggest(wrong, names)}"} if wrong else {}

    def _show_draft(self, draft: Draft) -> None:
        self.draft = draft
        kinds = [label for kind, label in KINDS.items() if kind is not Kind.ORIGINAL or draft.origin]
        self._rows["kind"].fill(KINDS[draft.kind], kinds)
        for field, value in draft.values.items():
            self._rows[field].fill(value)
        self._update_draft()

    def _update_draft(self) -> None:
        draft, rows = self.draft, self._rows
        draft.kind = next(kind for kind, label in KINDS.items() if label == rows["kind"].value)
        for field in FIELDS:
            draft.values[field] = rows[field].value
            rows[field].display = draft.has(field) and not self._is_unused(field)
        rows["among"].display = rows["cluster"].value == _ALL_CLUSTERS
        label, placeholder = WHAT_LABELS[draft.kind]
        # Its width is fixed, and a layout for each key would make typing lag.
        rows[WHAT].label.update(Content(label), layout=False)
        rows[WHAT].disabled = draft.kind is Kind.ORIGINAL
        for field, text in (
            (WHAT, placeholder),
            ("workdir", self._default_folder()),
        ):
            rows[field].query_one(Input).placeholder = text
        if not self._busy:
            self._check_soon()

    def _is_unused(self, field: str) -> bool:
        """Whether the field means nothing to the chosen clusters. One that has a value stays in sight."""
        row, key = self._rows[field], field.removeprefix("resources.")
        if row.value or row.entry is self.focused:
            return False
        return all(key in cluster.scheduler.unused_resources for cluster in self._clusters)

    def _default_folder(self) -> str:
        cluster = self._clusters[0]
        if self.draft.values[CODE].strip() or gets_new_folder(cluster):
            return "a new folder" if cluster.containers else f"a new folder in {runs_folder(cluster)}"
        if containers := cluster.containers:
            return containers.usual_folder or "the container's own"
        return "the script's folder" if self.draft.kind is Kind.REMOTE else "the home folder"

    @work(group="checking", exclusive=True)
    async def _check_soon(self) -> None:
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        await self._check(connect=False)

    async def _check(self, *, connect: bool) -> tuple[SubmitPlan | None, dict[str, str]]:
        """Validates the form, shows the script, and returns the plan and the errors by field.

        If there is a plan, the only errors are exceeded limits.
        """
        draft, planned = self.draft.copy(), None
        errors = await asyncio.to_thread(draft.mistakes) | self._mistyped_cluster()
        # What was shown stays while a value is half typed.
        shows_defaults = not errors
        try:
            if connect and not errors:
                await clusters_to_use(self._clusters, await asyncio.to_thread(draft.spec), self._may_skip)
            if connect:
                await self._clusters[0].connect()
            limits = await self._load_limits()
            if not errors:
                request = await self._request(draft)
                planned = await (
                    plan_making_folders(self._clusters, request, self._may_make)
                    if connect
                    else plan(self._clusters, request, connect=False)
                )
                await self._script.show_plan(planned)
                self._requested = self._clusters[0].scheduler.requested_resources(planned.parts[0].submission)
                self._show_choices(limits)
                for key, text in planned.parts[0].excesses(limits).items():
                    errors[f"resources.{key}" if f"resources.{key}" in self._rows else OPTIONS] = text
            else:
                self._script.show_message("The script appears here once the form has no errors.")
        except SlurmtuiError as error:
            errors |= self._field_errors(draft, error)
        for field, row in self._rows.items():
            row.show_error(errors.get(field, ""))
        if shows_defaults:
            shown = defaults(draft, planned.parts[0]) if planned else {}
            for field in WITH_DEFAULTS:
                self._rows[field].show_default(shown.get(field))
        return planned, errors

    def _field_errors(self, draft: Draft, error: SlurmtuiError) -> dict[str, str]:
        """Returns the error by field, to be shown beside it. Without a field, it replaces the script."""
        field = draft.field_for(error.key) if isinstance(error, WrongKey) else None
        if field and isinstance(error, WrongKey) and not is_job_file(draft.values[WHAT]):
            self._script.show_message("The script appears here once there is something to run.")
            is_only_empty = not draft.values[field].strip() and not self._has_tried
            return {} if is_only_empty else {field: f"{error.problem.capitalize()}. {error.hint}"}
        self._script.show_message(str(error))
        field = draft.field_at_fault(error)
        offer = ". Enter offers to create it" if isinstance(error, MissingWorkdir) else ""
        return {field: error.title + offer} if field else {}

    async def _request(self, draft: Draft) -> PlanRequest:
        spec, waits = await asyncio.to_thread(draft.spec), self._rows["after"].value
        names = [cluster.name for cluster in self._workspace.clusters]
        self._rows["cluster"].fill(
            self._rows["cluster"].value, [*names, _ALL_CLUSTERS] if spec.sweep and names[1:] else names
        )
        after = () if waits == _WAITS[0] else self._marked
        return PlanRequest(
            spec=spec,
            job_file=draft.job_file,
            after=after,
            after_any_end=waits == _WAITS[2],
            tag=self._tag,
            origin=draft.repeats,
            form=draft.as_form(),
        )

    async def _load_limits(self) -> ClusterLimits:
        try:
            limits = await self._clusters[0].scheduler.cluster_limits()
        except Unreachable:
            limits = ClusterLimits()
        self._show_choices(limits)
        return limits

    def _show_choices(self, limits: ClusterLimits) -> None:
        rows = self._rows
        partition = limits.partition(rows["resources.partition"].value or self._requested.partition)
        for key, options in (
            ("partition", [offered.name for offered in limits.partitions]),
            ("account", sorted(limits.qos_by_account)),
            ("qos", limits.qos(rows["resources.account"].value or self._requested.account)),
            ("gpu_type", sorted(partition.gpus) if partition else []),
        ):
            rows[f"resources.{key}"].fill(rows[f"resources.{key}"].value, [DEFAULT, *options])

    @work(group="sending")
    async def _send(self) -> None:
        self.workers.cancel_group(self, "checking")
        try:
            if self._uncertain:
                return await self._submit(self._uncertain)
            self._show_status(line("Checking…", "muted"))
            with attended():
                planned, errors = await self._check(connect=True)
            if planned is None:
                self._show_status(
                    line(
                        "Nothing was submitted: "
                        + ("fix the marked fields." if errors else "see the error on the right."),
                        "bad",
                    )
                )
            elif errors and errors != self._warned_of:
                # A QOS can lift a partition's limit.
                self._warned_of = errors
                self._show_status(line("It exceeds a limit. Press Enter again to submit anyway.", "warning"))
            else:
                await self._send_checked(planned)
        except SlurmtuiError as error:
            self._tag = new_tag()
            advice = " The job may exist. Enter checks again, and never submits twice."
            self._show_status(error_text(error) + line(advice if self._uncertain else "", "accent"))
        finally:
            self._busy = False

    async def _send_checked(self, planned: SubmitPlan) -> None:
        submitter = Submitter(
            list(dict.fromkeys(part.cluster for part in planned.parts)),
            planned.request,
            self._workspace.config.download_dir,
            may_upload=self._may_upload,
            may_spend=self._may_spend,
            may_replace=self._may_replace,
            on_wait=self._note_wait,
        )
        await self._submit(submitter, planned)

    def _note_wait(self, text: str) -> None:
        self._waiting_for = f"{text}."

    async def _may_make(self, missing: MissingWorkdir) -> bool:
        question = ConfirmLater("Create the folder?", f"{missing.title}.", "Create", "Not now")
        return bool(await self.app.push_screen_wait(question))

    async def _may_skip(self, down: SomeDown) -> bool:
        question = ConfirmLater(down.question, f"{down.title}.\n{down.detail}", "Submit", "Not now")
        if agreed := bool(await self.app.push_screen_wait(question)):
            self._rows["among"].fill(" ".join(cluster.name for cluster in down.others))
        return agreed

    async def _may_spend(self, cost: str) -> bool:
        return bool(await self.app.push_screen_wait(ask_to_spend(cost)))

    async def _may_upload(self, warning: str) -> bool:
        return bool(await self.app.push_screen_wait(ask_to_upload(warning)))

    async def _may_replace(self, error: NameTaken) -> bool:
        error.hint = "Give this one another name."
        question = ConfirmLater("Replace the job?", f"{error.title}.\n{error.detail}", "Replace", "Keep")
        return bool(await self.app.push_screen_wait(question))

    async def _submit(self, submitter: Submitter, planned: SubmitPlan | None = None) -> None:
        def show_progress() -> None:
            upload = submitter.upload
            done = (
                f"Uploading the code: {format_size(upload.done_bytes)} of {format_size(upload.total_bytes)}."
                if upload
                else self._waiting_for
            )
            self._show_status(
                line(f"{done or 'Submitting…'} This stays open until the cluster answers.", "muted")
            )

        self._waiting_for = ""
        show_progress()
        timer = self.set_interval(0.3, show_progress)
        try:
            is_sent = await self._monitor.submit(submitter, planned)
        finally:
            self._uncertain = submitter if submitter.is_uncertain else None
            timer.stop()
        if is_sent:
            self.answer(submitter)
        else:
            self._show_status(Content())

    async def on_unmount(self) -> None:
        if self._uncertain:
            await self._uncertain.close()

    @work(group="action", exclusive=True)
    async def action_soonest(self) -> None:
        self._show_status(line("Asking each cluster…", "muted"))
        try:
            estimates = await rank(
                self._workspace.clusters, await self._request(self.draft.copy()), connect=False
            )
        except SlurmtuiError as error:
            return self._show_status(error_text(error))
        width = max(len(estimate.cluster) for estimate in estimates)
        if estimates[0].seconds is not None:
            self._rows["cluster"].fill(estimates[0].cluster)
            self._update_draft()
        rows = (
            line(
                f"{estimate.cluster:<{width}}  {estimate.summary}",
                "bad" if estimate.seconds is None else "good",
            )
            for estimate in estimates
        )
        return self._show_status(Content("\n").join([line("Where it would start soonest", bold=True), *rows]))

    @work(group="action", exclusive=True)
    async def action_recent(self) -> None:
        if not (launches := await recent_launches(self._workspace)):
            self._show_status(line("Nothing has been launched from this machine yet.", "muted"))
        elif launch := await self.app.push_screen_wait(PickLaunch(launches)):
            if launch.clusters:
                self._rows["cluster"].fill(_ALL_CLUSTERS if launch.clusters[1:] else launch.clusters[0])
            self._show_draft(Draft.of_form(launch.form))
            gone = "" if launch.clusters else "Its cluster is not open here. Check the Cluster field."
            self._show_status(line(gone, "warning"))

    @work(group="action", exclusive=True)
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
                self._show_status(line(f"Loaded {path}", "muted"))
            else:
                self.draft.kind = Kind.REMOTE if self.draft.kind is Kind.REMOTE else Kind.LOCAL
                self.draft.values[WHAT] = path
                self._show_draft(self.draft)
        except SlurmtuiError as error:
            self._show_status(error_text(error))

    @work(group="action", exclusive=True)
    async def action_save(self) -> None:
        def as_path(typed: str) -> Path:
            name = typed.strip()
            return local_path(name if is_job_file(name) else f"{name}.toml", current_folder())

        question = Ask("Save as a job file", "A path on this machine.", as_path, str(self.draft.path))
        if not (path := await self.app.push_screen_wait(question)):
            return
        replacing = Confirm(
            "Replace the file?", f"{path} exists. Its comments are not kept.", "Replace", "Keep"
        )
        if await asyncio.to_thread(os.path.exists, path) and not await self.app.push_screen_wait(replacing):
            return
        try:
            await asyncio.to_thread(self.draft.copy().save, path)
            self._show_status(line(f"Saved {path}", "good"))
        except SlurmtuiError as error:
            self._show_status(error_text(error))

    def _show_status(self, text: Content) -> None:
        self._result.display = bool(text)
        self._result.update(text)
