"""A job described once, for any scheduler to render."""

import math
from collections.abc import Mapping

from msgspec import Struct

MAX_TASKS = 100_000

OUT = "out"
"""`{out}` in a command is the task's own folder."""


class Resources(Struct, frozen=True, kw_only=True):
    """For each task. Memory is in bytes and time in seconds; GPUs and memory are for each node."""

    cpus: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    memory: int | None = None
    time: int | None = None
    nodes: int | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    exclude: tuple[str, ...] = ()
    native: tuple[str, ...] = ()


class JobSpec(Struct, frozen=True, kw_only=True):
    name: str
    command: str
    resources: Resources = Resources()
    parameters: Mapping[str, tuple[str, ...]] = {}
    """One task runs for each combination. The last parameter changes fastest."""
    max_running: int | None = None

    @property
    def task_count(self) -> int:
        return math.prod(map(len, self.parameters.values()))
