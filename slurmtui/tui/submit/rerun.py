"""Shows what a rerun would submit, and submits it once the user agrees."""

from msgspec.structs import replace
from textual import events, work
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_info import shorten_home
from slurmtui.model.job_report import count_states
from slurmtui.model.question import attended
from slurmtui.services.jobs.lookup import ResolvedJob, describe
from slurmtui.services.monitor import Monitor
from slurmtui.services.runs.attempts import find_whole_sweep, rest_of_sweeps
from slurmtui.services.submit.draft import Draft
from slurmtui.services.submit.request import RerunSource
from slurmtui.services.submit.rerun import Rerun
from slurmtui.services.submit.rerun_failed import NothingFailed, prepare_all, prepare_failed
from slurmtui.services.submit.submitter import Submitter
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.submit.fields import ask_to_spend, ask_to_upload
from slurmtui.tui.theme import PATH_IN_A_DIALOG, error_text, keep_end, key_hints, line

_LONGEST_COMMAND = 400
_MOST_LISTED = 5
_FINDING_OUT = "Finding out how it was submitted…"
_TOO_EARLY = "Too early. Press the key again once you see what would be submitted."


def _may_choose_code(rerun: Rerun) -> bool:
    changes = rerun.all_changes
    return bool(changes) and not changes.unknown and not rerun.lost_snapshot


class RerunDialog(Dialog[Submitter | tuple[Draft, str]]):
    """The rerun dialog. Its result is the `Submitter`, or a draft to edit in the form with a note on it."""

    def __init__(self, monitor: Monitor, job: Job) -> None:
        super().__init__()
        self.heading = f"Rerun {job.ref}"
        self._monitor = monitor
        self._job = job
        self._text = Static(line(_FINDING_OUT, "muted"))
        self._rerun: Rerun | None = None
        """The one that is shown: of the run's failed tasks, or of all that the job has."""
        self._failed: Rerun | None = None
        self._all: Rerun | None = None
        self._uncertain: Submitter | None = None
        """The rerun whose outcome is not known. `y` looks for it again, and never submits a second."""
        self._task_count = 0
        self._only_failed = self._more = self._new_code = self._sending = False
        self._is_loading = True

    def compose_body(self) -> ComposeResult:
        yield self._text

    @work
    async def on_mount(self) -> None:
        try:
            with attended():
                resolved = await describe(self._monitor.workspace.cluster(self._job.cluster), self._job.id)
                self._rerun = rerun = await self._prepare(resolved)
        except SlurmtuiError as error:
            self._text.update(error_text(error))
            return
        finally:
            self._is_loading = False
        self._only_failed, self._more = bool(self._failed and rerun.failed), rerun.more is not None
        self._new_code = not rerun.uncertainties
        if rerun.uncertainties:
            differs = [f"{rerun.changes.summary}, and this is the old"] if rerun.changes else []
            self._edit(
                f"It cannot be rerun exactly. {'. '.join((*rerun.uncertainties, *differs))}. "
                "Check the form, and press Enter."
            )
        else:
            self._draw()

    async def _prepare(self, resolved: ResolvedJob) -> Rerun:
        """Finds both choices, and returns the one to offer first."""
        workspace = self._monitor.workspace
        arrays = await find_whole_sweep(workspace, resolved)
        self._task_count = sum(count_states(each.records).total() for each in arrays)
        notes = [] if arrays[1:] else await rest_of_sweeps(workspace, [resolved.summary])
        try:
            self._failed = await prepare_failed(workspace, resolved)
        except NothingFailed as error:
            notes += [f"{error.title}. {error.detail}"] if error.detail else []
        try:
            whole = await prepare_all(arrays)
        except SlurmtuiError:
            # This job may have been cleaned up, while another of its run has failures.
            if not self._failed:
                raise
            return self._failed
        self._all = replace(whole, warnings=(*notes, *whole.warnings))
        return self._failed or self._all

    def on_key(self, event: events.Key) -> None:
        if not event.is_printable or self._sending:
            return
        event.stop()
        # Shift may still be down from the R that opened this.
        letter = (event.character or "").lower()
        if letter not in ("y", "e", "a", "m", "c") and event.character != "R":
            # As in `Confirm`, so that a stray word cannot reach its y.
            self.answer(None)
        elif self._rerun:
            self._act(self._rerun, letter)
        elif self._is_loading:
            # Not kept for later: a y would agree to tasks and resources that were never shown.
            self._text.update(line(_FINDING_OUT, "muted") + Content("\n") + line(_TOO_EARLY, "warning"))

    def _act(self, rerun: Rerun, letter: str) -> None:
        if letter == "y":
            self._sending = True
            self._send(rerun)
        elif letter == "e":
            self._edit("")
        elif letter == "a" and self._has_a_choice:
            self._only_failed = not self._only_failed
            self._rerun = self._failed if self._only_failed else self._all
            self._draw()
        elif letter == "m" and rerun.more:
            self._more = not self._more
            self._draw()
        elif letter == "c" and _may_choose_code(rerun):
            self._new_code = not self._new_code
            self._draw()

    def _origin(self, rerun: Rerun) -> RerunSource:
        return rerun.origin(
            only_failed=self._only_failed, more=self._more, new_code=self._uses_new_code(rerun)
        )

    def _uses_new_code(self, rerun: Rerun) -> bool:
        return bool(rerun.lost_snapshot) or (self._new_code and _may_choose_code(rerun))

    @property
    def _has_a_choice(self) -> bool:
        return bool(self._failed and self._failed.failed and self._all and self._job.task is None)

    def action_close(self) -> None:
        if not self._sending:
            super().action_close()

    def _edit(self, note: str) -> None:
        assert self._rerun
        if others := ", ".join(other.job.ref for other in self._rerun.others):
            note = f"This leaves out the tasks of {others}. Rerun those afterwards. {note}".strip()
        self.answer((Draft.of_rerun(self._origin(self._rerun)), note))

    def _draw(self, *further: Content) -> None:
        rerun = self._rerun
        assert rerun
        origin = self._origin(rerun)
        what = f'"{rerun.job.name}"'
        if self._job.array_id is None and (rerun.failed or self._task_count > 1):
            failed = f"Only the {rerun.failed_summary} of {what}"
            what = failed if self._only_failed else f"All {self._task_count:,} tasks of {what}"
        command = origin.submission.as_words
        shown = f"{command[:_LONGEST_COMMAND]}…" if len(command) > _LONGEST_COMMAND else command
        second_copy = rerun.second_copy(origin, only_failed=self._only_failed)
        parts = [
            line(what, bold=True),
            line("In    ", "muted")
            + line(keep_end(shorten_home(origin.place, rerun.cluster.home), PATH_IN_A_DIALOG)),
            line("With  ", "muted") + line(shown),
            *([line(second_copy, "warning")] if second_copy else []),
            *(line(warning, "muted") for warning in rerun.warnings),
            *self._code_lines(rerun),
            *([line(rerun.proposal, "warning")] if rerun.proposal else []),
        ]
        self._text.update(Content("\n").join([*parts, *further]))
        hints = [("y", "Submit")]
        hints += [("a", "All tasks" if self._only_failed else "Only failed")] if self._has_a_choice else []
        hints += [("m", "Same resources" if self._more else "More resources")] if rerun.more else []
        hints += [("c", "Same code" if self._new_code else "New code")] if _may_choose_code(rerun) else []
        self.query_one("#frame").border_subtitle = key_hints(*hints, ("e", "Edit"), ("n", "No"))

    def _code_lines(self, rerun: Rerun) -> list[Content]:
        changes = rerun.all_changes
        if rerun.lost_snapshot:
            which = "Uploaded again, as its snapshot is gone"
        elif changes:
            which = (
                "New, as it is now"
                if self._uses_new_code(rerun)
                else "Same, as it was, without these changes"
            )
        else:
            return []
        files = (line(f"      {text}") for text in changes.lines(_MOST_LISTED))
        folder = (
            [line("From  ", "muted") + line(keep_end(changes.source.code, PATH_IN_A_DIALOG))]
            if changes.files
            else []
        )
        return [*folder, line("Code  ", "muted") + line(which, "warning"), *files]

    @work
    async def _send(self, rerun: Rerun) -> None:
        self._draw(line("Submitting… This stays open until the cluster answers.", "muted"))
        request = self._origin(rerun).request()
        submitter = self._uncertain or Submitter(
            [rerun.cluster],
            request,
            self._monitor.workspace.config.download_dir,
            may_upload=self._may_upload,
            may_spend=self._may_spend,
        )
        try:
            is_sent = await self._monitor.submit(submitter)
        except SlurmtuiError as error:
            self._draw(error_text(error))
            if submitter.submit_results and not submitter.is_uncertain:
                # Another y would send those parts twice.
                self._rerun = None
                self.query_one("#frame").border_subtitle = key_hints(("n", "Close"))
        else:
            self.answer(submitter if is_sent else None)
        finally:
            self._uncertain = submitter if submitter.is_uncertain else None
            self._sending = False

    async def _may_spend(self, cost: str) -> bool:
        return bool(await self.app.push_screen_wait(ask_to_spend(cost)))

    async def _may_upload(self, warning: str) -> bool:
        return bool(await self.app.push_screen_wait(ask_to_upload(warning)))

    async def on_unmount(self) -> None:
        if self._uncertain:
            await self._uncertain.close()
