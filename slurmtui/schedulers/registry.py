"""The one place that knows the schedulers by name."""

from collections.abc import Callable

from slurmtui.config.schema import ClusterConfig, SchedulerName
from slurmtui.remote.host import Host
from slurmtui.schedulers.process.scheduler import Processes
from slurmtui.schedulers.scheduler import Scheduler
from slurmtui.schedulers.slurm.scheduler import Slurm

_SCHEDULERS: dict[SchedulerName, Callable[[Host], Scheduler]] = {"slurm": Slurm, "process": Processes}


def create_scheduler(config: ClusterConfig, host: Host) -> Scheduler:
    return _SCHEDULERS[config.scheduler](host)
