"""Grid Engine's keys in a cluster's config. Every start imports this file."""

from slurmtui.config.schema import SchedulerConfig


class GridEngineConfig(SchedulerConfig, frozen=True, kw_only=True):
    """The site's own names for its GPU and memory resources and its parallel environment."""

    gpu_resource: str | None = None
    """The name for GPUs in `qconf -sc`, by default `gpu`."""
    parallel_environment: str | None = None
    """For jobs with several CPUs, by default `smp`. See `qconf -spl`."""
    memory_resource: str | None = None
    """The name for memory, by default `h_vmem`."""
