"""The jobs that the person has just cancelled in this process, whose end is no news to them."""

import math
import time
from collections.abc import Iterable

from slurmtui.model.job import State
from slurmtui.model.notification import Notice

# Ids come round again, and a cancelled job can be requeued.
_KEPT_FOR = 600


class OwnCancels:
    def __init__(self) -> None:
        self._kept_until: dict[str, float] = {}

    def add(self, refs: Iterable[str]) -> None:
        now = time.monotonic()
        self._kept_until = {ref: until for ref, until in self._kept_until.items() if until > now}
        self._kept_until |= dict.fromkeys(refs, now + _KEPT_FOR)

    def discard(self, refs: Iterable[str]) -> None:
        for ref in refs:
            self._kept_until.pop(ref, None)

    def account_for(self, notice: Notice) -> bool:
        """Whether it only repeats the result of a cancel. Each cancel accounts for one notice."""
        job = notice.job
        if not job or notice.event != "end" or job["state"] != State.CANCELLED:
            return False
        return self._kept_until.pop(f"{job['cluster']}:{job['id']}", -math.inf) > time.monotonic()
