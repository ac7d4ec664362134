"""What each cluster has free: asked once for a command, or kept fresh while someone looks."""

import math
import time

from msgspec.structs import replace

from slurmtui.errors import SlurmtuiError
from slurmtui.model.nodes_report import Survey
from slurmtui.schedulers.capabilities import Nodes
from slurmtui.services.cluster import Cluster
from slurmtui.services.pace import Pace

# Listing every node is heavier on a controller than listing one user's jobs.
_SOONEST = 30
# Slurm works fair share out this often, unless a site says otherwise.
_SHARES_EVERY = 300


class Surveyor:
    """For one cluster, so that a slow one delays no other."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.pace = Pace(max(_SOONEST, cluster.config.min_poll_interval))
        self.survey = Survey(cluster.name, supported=isinstance(cluster.scheduler, Nodes))
        self._asking = self._hurried = False
        self._shares_at = -math.inf

    @property
    def is_due(self) -> bool:
        """Logging in is left to the cluster's poller."""
        ready = self.survey.supported and self.cluster.host.connected and not self._asking
        return ready and (self._hurried or self.pace.delay() == 0)

    def hurry(self) -> None:
        """The person asked."""
        self._hurried, self._shares_at = True, -math.inf

    async def read_if_due(self) -> None:
        if self.is_due:
            self._asking, self._hurried = True, False
            try:
                await self.read()
            finally:
                self._asking = False

    async def read(self) -> Survey:
        """Never raises: a failure keeps the last answer, and is told beside it."""
        scheduler = self.cluster.scheduler
        if not isinstance(scheduler, Nodes):
            return self.survey
        self.pace.polling()
        try:
            await self.cluster.connect()
            room = await scheduler.list_nodes()
        except SlurmtuiError as error:
            self.pace.failed(connected=True)
            self.survey = replace(self.survey, error=error)
            return self.survey
        self.pace.succeeded()
        self.survey = replace(self.survey, room=room, taken_at=time.time(), error=None)
        if abs(time.time() - self._shares_at) >= _SHARES_EVERY:
            self._shares_at = time.time()
            try:
                self.survey = replace(self.survey, shares=await scheduler.fair_shares(), why_no_shares=None)
            except SlurmtuiError as error:
                self.survey = replace(self.survey, shares=None, why_no_shares=error.title)
        return self.survey
