"""Reads a pool file."""

import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from slurmtui.base.units import parse_duration
from slurmtui.config.job_file import is_job_file, load_job_file, parse_job
from slurmtui.config.paths import local_path
from slurmtui.config.schema import Schedulers
from slurmtui.config.toml_file import WrongKey, read_table, refuse_newer, to_schema, wrong_key
from slurmtui.model.pool import PREFIX, CommandLocation, Pool, ScalingRules, names_a_pool
from slurmtui.model.spec import JobSpec, Script

POOL_FILE_VERSION = 1
SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2")

_MAX_SECONDS = 7 * 86400
_Workers = Annotated[int, Meta(ge=0, le=1000)]


class _PoolFile(Struct, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=POOL_FILE_VERSION)] = POOL_FILE_VERSION
    """The file's format."""
    name: str
    """The workers are the jobs named `pool.NAME`."""
    cluster: str | None = None
    """Where they run, unless `-c` is given."""
    min: _Workers = 0
    """The fewest workers."""
    max: _Workers
    """The most workers, up to 1,000."""
    tasks_per_worker: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    """The backlog that calls for one worker."""
    backlog: str
    """A shell command that prints how many tasks wait or run. Several numbers are added up."""
    backlog_on: CommandLocation = "here"
    """Run it `here`, in the pool file's folder, or on the `cluster`, in the workers' folder."""
    signal: str | None = None
    """Asks a worker to exit: `TERM`, `INT`, `HUP`, `QUIT`, `USR1` or `USR2`."""
    drain: str | None = None
    """A shell command to use instead. It gets `SLURMTUI_JOB_ID`, `SLURMTUI_NODES` and `SLURMTUI_POOL`."""
    drain_on: CommandLocation = "here"
    """Run it `here` or on the `cluster`."""
    interval: Any = 30
    """How often the backlog is read, within the cluster's `min_poll_interval`."""
    timeout: Any = 30
    """How long `backlog` and `drain` may take."""
    grow_after: Any = 30
    """How long a backlog lasts before workers are added."""
    shrink_after: Any = 300
    """How long a worker is surplus before it is retired."""
    warm_up: Any = 30
    """How long a new worker runs before it can be retired."""
    leave_before: Any = None
    """How long before its time limit a worker is asked to exit, or 0 for never. By default a quarter of it,
    up to 15 minutes."""
    worker: Any = None
    """Required. A job file's keys as a table, or the path of a job file or script. It allows no array, sweep,
    code or results."""


def load_pool_file(path: Path, schedulers: Schedulers) -> Pool:
    table = read_table(path, parse_float=lambda text: text.replace("_", ""))
    refuse_newer(path, table, POOL_FILE_VERSION)
    _refuse_misplaced(path, table)
    file = to_schema(path, table, _PoolFile)
    name = file.name.strip().removeprefix(PREFIX)
    if not names_a_pool(PREFIX + name):
        hint = "Use up to 40 letters, digits, dashes and underscores, and no script's ending such as sh."
        raise wrong_key(path, "name", f"{file.name[:80]!r} cannot name a pool", hint)
    if file.min > file.max:
        raise wrong_key(path, "min", f"{file.min} is more than max", f"Give 0 to {file.max}, or raise max.")
    for key in ("backlog", "drain"):
        if (command := getattr(file, key)) is not None and not command.strip():
            raise wrong_key(path, key, "is empty", "Give a shell command.")
    signal = _signal(path, file)
    worker = _worker(path, file.worker, schedulers)
    if signal and worker.environment.container:
        hint = "The container's own programs would get it first. Use drain instead."
        raise wrong_key(path, "signal", "cannot safely reach a worker in a container", hint)
    return Pool(
        name=name,
        cluster=(file.cluster or "").strip() or None,
        folder=str(path.parent),
        worker=replace(worker, name=PREFIX + name),
        rules=ScalingRules(
            min=file.min,
            max=file.max,
            tasks_per_worker=file.tasks_per_worker,
            grow_after=_seconds(path, file, "grow_after"),
            shrink_after=_seconds(path, file, "shrink_after"),
            warm_up=_seconds(path, file, "warm_up"),
            leave_before=None if file.leave_before is None else _seconds(path, file, "leave_before"),
        ),
        interval=_seconds(path, file, "interval", least=1),
        timeout=_seconds(path, file, "timeout", least=1),
        backlog=file.backlog,
        backlog_on=file.backlog_on,
        signal=signal,
        drain=file.drain,
        drain_on=file.drain_on,
    )


def _refuse_misplaced(path: Path, table: dict[str, Any]) -> None:
    """Raises WrongKey for a key in the wrong section, as when a line is added at the end of the file."""
    pool_keys = set(_PoolFile.__struct_fields__) - {"name", "version"}
    for heading, inner in table.items():
        if heading.lower() in ("command", "script", "workdir", "resources", "environment"):
            section = f"worker.{heading.lower()}" if isinstance(inner, dict) else "worker"
            raise wrong_key(path, heading, "is a key of the worker", f"Write it under [{section}].")
        for key in inner if heading.lower() == "worker" and isinstance(inner, dict) else ():
            if key.lower().replace("-", "_") in pool_keys:
                raise wrong_key(path, f"worker.{key}", "is a key of the pool", "Move it above [worker].")


def _seconds(path: Path, file: _PoolFile, key: str, least: int = 0) -> int:
    text = str(getattr(file, key)).strip()
    seconds = parse_duration(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
    if seconds is None or not least <= seconds <= _MAX_SECONDS:
        problem = f"{text[:80]!r} is not a time from {least}s to 7d"
        raise wrong_key(path, key, problem, 'Write it as "30s" or "5m".')
    return seconds


def _signal(path: Path, file: _PoolFile) -> str | None:
    if file.signal is None:
        if file.drain is None:
            hint = 'Say how a worker is asked to exit: signal = "TERM", or a drain command.'
            raise wrong_key(path, "signal", "missing", hint)
        return None
    if file.drain is not None:
        raise wrong_key(path, "drain", "cannot be used with signal", "Keep one of them.")
    signal = file.signal.strip().upper().removeprefix("SIG")
    if signal not in SIGNALS:
        problem = f"{file.signal[:80]!r} is not a signal that asks a worker to exit"
        raise wrong_key(path, "signal", problem, f"Give one of {', '.join(SIGNALS)}.")
    return signal


def _worker(path: Path, written: Any, schedulers: Schedulers) -> JobSpec:
    if isinstance(written, dict):
        try:
            spec = parse_job(path, written, schedulers)
        except WrongKey as error:
            hint = re.sub(r"\[(?=[a-z.]+\] heading,|[a-z.]+\] heading\.)", "[worker.", error.hint)
            raise wrong_key(path, f"worker.{error.key}", error.problem, hint) from None
    elif isinstance(written, str) and written.strip():
        file = local_path(written.strip(), path.parent)
        if not file.is_file():
            hint = "Name a job file or a batch script. A command goes under [worker], as command = ..."
            raise wrong_key(path, "worker", f"{file} is not a file", hint)
        spec = (
            load_job_file(file, schedulers) if is_job_file(file.name) else JobSpec(script=Script(str(file)))
        )
    else:
        hint = 'Add a [worker] heading with a command under it, or name a job file: worker = "job.toml".'
        raise wrong_key(path, "worker", "missing" if written is None else "is not a job", hint)
    for given, key, hint in (
        (spec.sweep, "sweep", "Each worker is one job."),
        (spec.resources.array, "resources.array", "Each worker is one job."),
        (spec.code, "code", "Put the code on the cluster, and name its folder as workdir."),
        (spec.pull, "results", "Let the tasks store their own results."),
    ):
        if given:
            raise wrong_key(path, f"worker.{key}", "is not for a pool's worker", f"Remove it. {hint}")
    return spec
