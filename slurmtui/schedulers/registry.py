"""The one place that knows the schedulers by name."""

import shutil
import subprocess

from slurmtui.config.schema import ClusterConfig, NativeFormat, SchedulerConfig, Schedulers
from slurmtui.remote.host import Host
from slurmtui.schedulers.base import Scheduler
from slurmtui.schedulers.gcp.config import GcpConfig
from slurmtui.schedulers.gridengine.config import GridEngineConfig
from slurmtui.schedulers.kubernetes.config import KubernetesConfig
from slurmtui.schedulers.process.config import ProcessConfig

SCHEDULERS: Schedulers = {
    "slurm": SchedulerConfig,
    "gridengine": GridEngineConfig,
    "kubernetes": KubernetesConfig,
    "process": ProcessConfig,
    "gcp": GcpConfig,
}
"""By scheduler name, what each adds to the config and to job files."""
DETECTION_ORDER = ("slurm", "gridengine", "process")
"""The last needs nothing installed. Kubernetes is not looked for: asking kubectl may start a login."""


def create_scheduler(config: ClusterConfig, host: Host) -> Scheduler:
    """Returns the scheduler that the config names. Each is imported only when used, for a quick start."""
    match config.scheduler:
        case "slurm":
            from slurmtui.schedulers.slurm.scheduler import Slurm

            return Slurm(host, config.host)
        case "process":
            from slurmtui.schedulers.process.scheduler import Processes

            return Processes(host, config.of(ProcessConfig))
        case "gridengine":
            from slurmtui.schedulers.gridengine.scheduler import GridEngine

            return GridEngine(host, config)
        case "kubernetes":
            from slurmtui.schedulers.kubernetes.scheduler import Kubernetes

            return Kubernetes(host, config)
        case "gcp":
            from slurmtui.schedulers.gcp.scheduler import GoogleCloud

            return GoogleCloud(host, config.of(GcpConfig))
    raise KeyError(config.scheduler)


def native_format(file_name: str) -> NativeFormat | None:
    """Returns the format, of any scheduler, that a file of this name has unless it is a script."""
    formats = filter(None, (declared.native_format for declared in SCHEDULERS.values()))
    return next((found for found in formats if file_name.lower().endswith(found.suffixes)), None)


async def detect_scheduler(host: Host) -> tuple[str, Scheduler]:
    """Returns the first scheduler of DETECTION_ORDER that the host has, and its name."""
    for name in DETECTION_ORDER:
        scheduler = create_scheduler(ClusterConfig(scheduler=name), host)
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
        result = subprocess.run(
            ("squeue", "--version"), stdin=subprocess.DEVNULL, capture_output=True, timeout=2, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return True
    return NO_CONFIG.encode() not in result.stderr
