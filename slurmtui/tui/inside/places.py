"""Asks which node of a job is meant."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode

from slurmtui.model.job import Job
from slurmtui.services.cluster import Cluster
from slurmtui.services.inside.place import Place, places_in
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.widgets.grid import Column, Grid


async def choose_place(owner: DOMNode, cluster: Cluster, job: Job) -> Place | None:
    """Call it from a worker. It asks only if there is a choice."""
    places = await places_in(cluster, job)
    return places[0] if len(places) == 1 else await owner.app.push_screen_wait(PickNode(places))


class PickNode(Dialog[Place]):
    AUTO_FOCUS = "Grid"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "pick"), Binding("q", "close")]
    DEFAULT_CSS = "PickNode Grid { max-height: 70vh; background: $surface; }"
    hints = (("Enter", "Pick"), ("Esc", "Close"))

    def __init__(self, places: Sequence[Place]) -> None:
        super().__init__()
        self.heading = f"Which node of {places[0].job.ref}?"
        self._places = places
        self._list: Grid[Place] = Grid(lambda place: place.node)

    def compose_body(self) -> ComposeResult:
        self._list.styles.height = len(self._places) + 1
        yield self._list

    def on_mount(self) -> None:
        columns: list[Column[Place]] = [Column("Node", lambda place: (place.node, "plain"), 10, 70)]
        self._list.show(self._places, columns, self._places[0].node)

    def action_pick(self) -> None:
        self.answer(self._list.current)

    on_grid_activated = action_pick
