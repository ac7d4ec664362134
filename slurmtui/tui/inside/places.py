"""Asks which node of a job is meant."""

from collections.abc import Sequence

from textual.dom import DOMNode

from slurmtui.model.job import Job
from slurmtui.model.question import attended
from slurmtui.services.attach.node import Place, places_in
from slurmtui.services.cluster import Cluster
from slurmtui.tui.dialogs.pick import Pick
from slurmtui.tui.widgets.grid import Column


async def choose_place(owner: DOMNode, cluster: Cluster, job: Job) -> Place | None:
    """Call it from a worker. It asks only if there is a choice."""
    with attended():
        places = await places_in(cluster, job)
    return places[0] if len(places) == 1 else await owner.app.push_screen_wait(PickNode(places))


class PickNode(Pick[Place]):
    def __init__(self, places: Sequence[Place]) -> None:
        super().__init__(lambda place: place.node)
        self.heading = f"Which node of {places[0].job.ref}?"
        self._places = places

    def on_mount(self) -> None:
        columns: list[Column[Place]] = [Column("Node", lambda place: (place.node, "plain"), 10, 70)]
        self.offer(self._places, columns, self._places[0].node)
