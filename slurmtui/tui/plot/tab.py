"""."""

from slurmtui.model.keys import Scope
from slurmtui.services.workspace import Workspace
from slurmtui.tui.jobs.pane import Subject
from slurmtui.tui.widgets.lines import LineView


class PlotTab(LineView):
    label = "Plot"
    scope = Scope.PLOT
    hints: tuple[tuple[str, str], ...] = ()
    caption = ("", "")
    path: str | None = None

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()

    def show_job(self, subject: Subject | None) -> None:
        pass

    def reload(self) -> None:
        pass
