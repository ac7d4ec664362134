"""."""

from slurmtui.model.keys import Scope
from slurmtui.tui.views import SideView


class NodesView(SideView):
    scope = Scope.NODES
    opened_by = "nodes_view"
