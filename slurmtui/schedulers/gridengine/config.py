"""Grid Engine's keys in a cluster's config. Every start imports this file."""

from slurmtui.config.schema import SchedulerConfig


class GridEngineConfig(SchedulerConfig, frozen=True, kw_only=True):
    """The site's own names for its GPU and memory resources and its parallel environment."""

    gpu_resource: str | None = None
    parallel_environment: str | None = None
    memory_resource: str | None = None
