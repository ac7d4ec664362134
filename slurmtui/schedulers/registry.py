"""The one place that knows the schedulers by name."""

from collections.abc import Callable

from slurmtui.config.schema import ClusterConfig, SchedulerName
from slurmtui.errors import SlurmtuiError
from slurmtui.remote.host import Host
from slurmtui.schedulers.process.scheduler import Processes
from slurmtui.schedulers.scheduler import NoHistory, Scheduler
from slurmtui.schedulers.slurm.scheduler import Slurm

_SCHEDULERS: dict[SchedulerName, Callable[[Host], Scheduler]] = {"slurm": Slurm, "process": Processes}

DETECTION_ORDER: tuple[SchedulerName, ...] = ("slurm", "process")
"""The last needs nothing installed."""


def create_scheduler(config: ClusterConfig, host: Host) -> Scheduler:
    return _SCHEDULERS[config.scheduler](host)


async def detect_scheduler(host: Host) -> tuple[SchedulerName, Scheduler]:
    for name in DETECTION_ORDER:
        scheduler = _SCHEDULERS[name](host)
        if await scheduler.version():
            break
    return name, scheduler


def means_no_history(error: SlurmtuiError) -> bool:
    """Whether history failed because the site keeps none, which is no fault."""
    return isinstance(error, NoHistory)
