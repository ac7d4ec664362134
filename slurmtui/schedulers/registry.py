"""The one place that knows the schedulers by name."""

import shutil
import subprocess

from slurmtui.config.schema import ClusterConfig, SchedulerName
from slurmtui.errors import SlurmtuiError
from slurmtui.remote.host import Host
from slurmtui.schedulers.gridengine.config import GridEngineConfig
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.scheduler import NoHistory, Scheduler

DETECTION_ORDER: tuple[SchedulerName, ...] = ("slurm", "gridengine", "process")
"""The last needs nothing installed. Kubernetes is not looked for: asking kubectl may start a login."""
SCHEDULERS: tuple[SchedulerName, ...] = ("slurm", "gridengine", "kubernetes", "process")
SCHEDULER_CONFIGS = (GridEngineConfig, KubernetesConfig)
"""The keys that schedulers add to a cluster's config."""


def create_scheduler(config: ClusterConfig, host: Host) -> Scheduler:
    return _create(config.scheduler, config, host)


def _create(name: SchedulerName, config: ClusterConfig, host: Host) -> Scheduler:
    """Each is imported only when it is used, for a quick start."""
    match name:
        case "slurm":
            from slurmtui.schedulers.slurm.scheduler import Slurm

            return Slurm(host, config.host)
        case "process":
            from slurmtui.schedulers.process.scheduler import Processes

            return Processes(host)
        case "gridengine":
            from slurmtui.schedulers.gridengine.scheduler import GridEngine

            return GridEngine(host, config)
        case "kubernetes":
            from slurmtui.schedulers.kubernetes.scheduler import Kubernetes

            return Kubernetes(host, config)


async def detect_scheduler(host: Host) -> tuple[SchedulerName, Scheduler]:
    for name in DETECTION_ORDER:
        scheduler = _create(name, ClusterConfig(), host)
        if await scheduler.version():
            break
    return name, scheduler


def has_local_slurm() -> bool:
    """Whether this machine has Slurm's commands, and they find a config. A package can bring them alone."""
    if not shutil.which("sbatch"):
        return False
    from slurmtui.schedulers.slurm.records import NO_CONFIG

    try:
        # Only Slurm knows where its config is. A slow one is there, and its first poll says what is wrong.
        asked = subprocess.run(
            ("squeue", "--version"), stdin=subprocess.DEVNULL, capture_output=True, timeout=2, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return True
    return NO_CONFIG.encode() not in asked.stderr


def means_no_history(error: SlurmtuiError) -> bool:
    """Whether history failed because the site keeps none, which is no fault."""
    return isinstance(error, NoHistory)
