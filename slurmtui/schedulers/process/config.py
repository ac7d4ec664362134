"""A plain machine's keys in a cluster's config. Every start imports this file."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from slurmtui.config.schema import SchedulerConfig
from slurmtui.config.toml_file import wrong_key

MAX_RUNNING = 1000


class ProcessConfig(SchedulerConfig, frozen=True, kw_only=True):
    """How the account's jobs share the machine."""

    gpu_ids: list[Annotated[int, Meta(ge=0, le=999)]] | None = None
    """The GPUs that jobs may get, best first, as `nvidia-smi` numbers them. By default all."""
    tasks_per_gpu: Annotated[int, Meta(ge=1, le=MAX_RUNNING)] = 1
    """How many tasks may share a GPU."""
    max_running: Annotated[int, Meta(ge=1, le=MAX_RUNNING)] | None = None
    """How many tasks run at once, over all submits."""

    def check(self, path: Path, key: str) -> None:
        if self.gpu_ids == []:
            raise wrong_key(path, f"{key}.gpu_ids", "is empty", "Name a GPU, or leave the key out for all.")
