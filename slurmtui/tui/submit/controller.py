"""Opens the submit form and the rerun dialog for the jobs view, and reports what they submitted."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from textual.dom import DOMNode

from slurmtui.base.text import first_few
from slurmtui.model.job import Job
from slurmtui.model.run import Part
from slurmtui.services.monitor import Monitor
from slurmtui.tui.toasts import toast

if TYPE_CHECKING:
    from slurmtui.services.submit.draft import Draft
    from slurmtui.services.submit.submitter import Submitter


class SubmitController:
    """Opens the dialogs, which are imported on first use for a quick start, and keeps the last draft."""

    def __init__(
        self, owner: DOMNode, monitor: Monitor, land_on: Callable[[Part], None], first_script: str
    ) -> None:
        self._owner = owner
        self._monitor = monitor
        self._land_on = land_on
        self._first_script = first_script
        self._draft: Draft | None = None

    def open_form(self, near: Job | None, marked: Sequence[Job]) -> None:
        """Opens the form as it was left, since the next job is usually much like the last."""
        from slurmtui.services.submit.draft import WHAT, Draft

        if self._draft is None:
            self._draft = Draft()
            self._draft.values[WHAT] = self._first_script
        first = marked[0] if marked else near
        self._show_form(first.cluster if first else None, self._draft, marked, "")

    def rerun(self, job: Job) -> None:
        from slurmtui.tui.submit.rerun import RerunDialog

        def closed(answer: "Submitter | tuple[Draft, str] | None") -> None:
            if isinstance(answer, tuple):
                self._show_form(job.cluster, answer[0], (), answer[1])
            else:
                self._report_submitted(answer)

        self._owner.app.push_screen(RerunDialog(self._monitor, job), closed)

    def _show_form(self, cluster: str | None, draft: "Draft", marked: Sequence[Job], note: str) -> None:
        from slurmtui.tui.submit.form import SubmitForm

        def closed(submitter: "Submitter | None") -> None:
            self._draft = self._draft if form.draft.origin else form.draft
            self._report_submitted(submitter)

        form = SubmitForm(self._monitor, cluster, draft, marked, note)
        self._owner.app.push_screen(form, closed)

    def _report_submitted(self, submitter: "Submitter | None") -> None:
        if submitter is None:
            return
        refs = ", ".join(first_few([result.ref for result in submitter.submit_results], 5))
        toast(
            self._owner,
            "\n".join([f"Submitted {refs}", *submitter.warnings]),
            "warning" if submitter.warnings else "information",
        )
        self._land_on(next(part for part in submitter.parts if part.job_id))
