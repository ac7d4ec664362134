"""One person's tries at one submit. However many they are, they make no second job."""

from slurmtui.errors import SlurmtuiError, Uncertain
from slurmtui.services.monitor import Monitor
from slurmtui.services.submitting.code import Code
from slurmtui.services.submitting.planning import Plan
from slurmtui.services.submitting.sending import Sending, is_refusal


class Delivery:
    def __init__(self, monitor: Monitor, planned: Plan, code: Code | None, sending: Sending) -> None:
        self.sending = sending
        self.in_doubt = False
        """There may be a job. Only another `attempt` can tell."""
        self._monitor = monitor
        self._planned = planned
        self._code = code

    async def attempt(self) -> None:
        """If only some parts are refused it succeeds with a notice, so that the others are not repeated."""
        try:
            with self._monitor.acting(*(part.cluster.name for part in self._planned.parts)):
                await self.sending.send(self._planned, self._code)
        except SlurmtuiError as error:
            self.in_doubt = isinstance(error, Uncertain) or (self.in_doubt and not is_refusal(error))
            if self.in_doubt or not self.sending.receipts:
                raise
            self.sending.notices.insert(0, str(error))
