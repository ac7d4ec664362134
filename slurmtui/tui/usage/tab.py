"""."""

from slurmtui.model.keys import Scope
from slurmtui.tui.jobs.pane import Subject
from slurmtui.tui.widgets.lines import LineView


class UsageTab(LineView):
    label = "Usage"
    scope = Scope.JOBS
    hints: tuple[tuple[str, str], ...] = ()
    caption = ("", "")
    path: str | None = None

    def show_job(self, subject: Subject | None) -> None:
        pass

    def reload(self) -> None:
        pass
