"""A job described once, for any scheduler to render."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from slurmtui.model.sweep import Sweep

MAX_TASKS = 100_000
MAX_ARRAY_TASKS = 1_000_000
"""For an array that is no sweep, where its scheduler allows so many."""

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
    array: str | None = None
    """Indexes, such as `0-9` or `1,3,7%2`."""
    native: tuple[str, ...] = ()
    scheduler_keys: Mapping[str, Any] = {}
    """The values given for the keys that schedulers add to a job file's [resources]."""


class Environment(Struct, frozen=True, kw_only=True):
    """Its paths are on the cluster."""

    modules: tuple[str, ...] = ()
    conda: str | None = None
    venv: str | None = None
    container: str | None = None
    variables: Mapping[str, str] = {}
    scheduler_keys: Mapping[str, Any] = {}
    """The values given for the keys that schedulers add to a job file's [environment]."""


class Script(Struct, frozen=True):
    """One that the person wrote, which goes in unchanged."""

    path: str
    on_cluster: bool = False
    content: bytes | None = None
    """For one that is no longer read from its path, as in a rerun."""


class JobSpec(Struct, frozen=True, kw_only=True):
    """It has a `command` or a `script`."""

    name: str | None = None
    command: str = ""
    script: Script | None = None
    arguments: tuple[str, ...] = ()
    workdir: str | None = None
    resources: Resources = Resources()
    environment: Environment = Environment()
    sweep: Sweep | None = None
    input_files: tuple[str, ...] = ()
    """What the sweep's globs found, as paths from the working directory."""
    code: str | None = None
    """A local folder, of which each run gets a snapshot."""
    include: tuple[str, ...] = ()
    """Paths and globs in `code` that are sent although they are ignored or look like credentials."""
    pull: tuple[str, ...] = ()
    clean_up: bool = False


def file_safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:100]


def out_stem(spec: JobSpec) -> str:
    """`{out}` is this in the working directory, then the job's id, and then the task's number."""
    return f"out/{file_safe(spec.name or 'job')}-"
