"""What is known of one cluster at one moment."""

from collections.abc import Iterable
from enum import Enum

from msgspec import Struct

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import LIVE_FIRST, Job
from slurmtui.model.job_id import natural_order

DEFAULT_WINDOW = 7 * 86400
"""How far back finished jobs are listed, in seconds."""


class Health(Enum):
    """The state of polling a cluster."""

    CONNECTING = "connecting"
    LIVE = "live"
    RETRYING = "retrying"
    """The last poll failed, and another will follow by itself."""
    LOGIN_NEEDED = "login needed"
    """Nothing is tried until the user asks, since blind retries lock accounts."""


class Snapshot(Struct, frozen=True):
    """A cluster's jobs and health, as of the last poll."""

    cluster: str
    health: Health = Health.CONNECTING
    jobs: tuple[Job, ...] = ()
    polled_at: float | None = None
    """This machine's clock at the last poll that succeeded."""
    loading_history: bool = False
    error: SlurmtuiError | None = None
    notes: tuple[str, ...] = ()
    """What the jobs above lack, such as history while accounting is down."""
    remembered: bool = False
    """Whether the jobs are from the job cache of an earlier run, and so were last true at `polled_at`."""


def in_display_order(jobs: Iterable[Job]) -> list[Job]:
    """Returns the jobs sorted: live ones first, then the newest first, with an array's tasks in order."""

    def key(job: Job) -> tuple[int, int, str, int, tuple[int, ...]]:
        numbers = natural_order(job.id) or (0,)
        return (LIVE_FIRST.get(job.state, 3), -(job.submit or 0), job.cluster, -numbers[0], numbers[1:])

    return sorted(jobs, key=key)
