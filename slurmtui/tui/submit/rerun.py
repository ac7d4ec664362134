"""Shows what a rerun would submit, and submits it once the user agrees."""

from contextlib import suppress

from textual import events, work
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_report import count_states
from slurmtui.model.question import attended
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.monitor import Monitor
from slurmtui.services.submit.draft import Draft
from slurmtui.services.submit.plan import PlanRequest
from slurmtui.services.submit.rerun import Rerun, prepare_rerun
from slurmtui.services.submit.rerun_failed import NothingFailed, prepare_failed
from slurmtui.services.submit.submitter import Submitter
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.theme import error_text, key_hints, line

_LONGEST_COMMAND = 400
_FINDING_OUT = "Finding out how it was submitted…"
_TOO_EARLY = "Too early. Press the key again once you see what would be submitted."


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
        self._only_failed = self._more = self._sending = False
        self._is_loading = True

    def compose_body(self) -> ComposeResult:
        yield self._text

    @work
    async def on_mount(self) -> None:
        try:
            with attended():
                resolved = await describe(self._monitor.workspace.cluster(self._job.cluster), self._job.id)
                with suppress(NothingFailed):
                    self._failed = await prepare_failed(self._monitor.workspace, resolved)
            # The job that was named may have been cleaned up, while another of its run has failures.
            with suppress(*([SlurmtuiError] if self._failed else [])):
                self._all = await prepare_rerun(resolved)
            self._rerun = rerun = self._failed or self._all
            assert rerun
        except SlurmtuiError as error:
            self._text.update(error_text(error))
            return
        finally:
            self._is_loading = False
        self._task_count = count_states(resolved.records).total()
        self._only_failed, self._more = bool(self._failed and rerun.failed), rerun.more is not None
        if rerun.uncertainties:
            self._edit(
                f"It cannot be rerun exactly. {'. '.join(rerun.uncertainties)}. "
                "Check the form, and press Enter."
            )
        else:
            self._draw()

    def on_key(self, event: events.Key) -> None:
        if not event.is_printable or self._sending:
            return
        event.stop()
        # Shift may still be down from the R that opened this.
        letter = (event.character or "").lower()
        if letter not in ("y", "e", "a", "m") and event.character != "R":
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

    @property
    def _has_a_choice(self) -> bool:
        return bool(self._failed and self._failed.failed and self._all and self._job.task is None)

    def action_close(self) -> None:
        if not self._sending:
            super().action_close()

    def _edit(self, note: str) -> None:
        assert self._rerun
        if others := ", ".join(other.job.ref for other in self._rerun.others):
            note = f"This leaves out the failed tasks of {others}. Rerun those afterwards. {note}".strip()
        self.answer(
            (Draft.of_rerun(self._rerun.origin(only_failed=self._only_failed, more=self._more)), note)
        )

    def _draw(self, *further: Content) -> None:
        rerun = self._rerun
        assert rerun
        submission = rerun.submission(only_failed=self._only_failed, more=self._more)
        what = f'"{rerun.job.name}"'
        if self._job.array_id is None and (rerun.failed or self._task_count > 1):
            failed = f"Only the {rerun.failed_summary} of {what}"
            what = failed if self._only_failed else f"All {self._task_count:,} tasks of {what}"
        command = submission.as_words
        shown = f"{command[:_LONGEST_COMMAND]}…" if len(command) > _LONGEST_COMMAND else command
        parts = [
            line(what, bold=True) + line(", which is still active" if rerun.job.active else "", "warning"),
            line("In    ", "muted") + line(submission.place),
            line("With  ", "muted") + line(shown),
            *(line(warning, "muted") for warning in rerun.warnings),
            *([line(rerun.proposal, "warning")] if rerun.proposal else []),
        ]
        self._text.update(Content("\n").join([*parts, *further]))
        hints = [("y", "Submit")]
        hints += [("a", "All tasks" if self._only_failed else "Only failed")] if self._has_a_choice else []
        hints += [("m", "Same resources" if self._more else "More resources")] if rerun.more else []
        self.query_one("#frame").border_subtitle = key_hints(*hints, ("e", "Edit"), ("n", "No"))

    @work
    async def _send(self, rerun: Rerun) -> None:
        self._draw(line("Submitting… This stays open until the cluster answers.", "muted"))
        request = PlanRequest(origin=rerun.origin(only_failed=self._only_failed, more=self._more))
        submitter = self._uncertain or Submitter(
            [rerun.cluster], request, self._monitor.workspace.config.download_dir
        )
        try:
            await self._monitor.submit(submitter)
        except SlurmtuiError as error:
            self._draw(error_text(error))
        else:
            self.answer(submitter)
        finally:
            self._uncertain = submitter if submitter.is_uncertain else None
            self._sending = False

    async def on_unmount(self) -> None:
        if self._uncertain:
            await self._uncertain.close()
