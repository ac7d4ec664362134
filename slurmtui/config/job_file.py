"""Reads a `.toml` job file into a job description."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from slurmtui.config.toml_file import read_table, refuse_newer, to_schema, wrong_key
from slurmtui.model.placeholders import LiteralPlace, names_in, substitute
from slurmtui.model.spec import MAX_TASKS, OUT, JobSpec, Resources
from slurmtui.model.suggest import closest
from slurmtui.model.units import parse_duration, parse_size

JOB_FILE_VERSION = 1

_Count = Annotated[int, Meta(ge=1, le=1_000_000)]


class _Resources(Struct, kw_only=True):
    cpus: _Count | None = None
    gpus: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    gpu_type: str | None = None
    memory: Any = None
    time: Any = None
    nodes: _Count | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    exclude: list[str] | str = []
    native: list[str] | str = []


class _Sweep(Struct, kw_only=True):
    max_running: _Count | None = None
    parameters: dict[str, Any]


class _JobFile(Struct, kw_only=True):
    version: int = JOB_FILE_VERSION
    name: str | None = None
    command: str
    resources: _Resources | None = None
    sweep: _Sweep | None = None


def is_job_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def load_job_file(path: Path) -> JobSpec:
    # As written, so that 1e-4 and 3.10 reach the command as they were typed.
    table = read_table(path, parse_float=lambda text: text.replace("_", ""))
    refuse_newer(path, table, JOB_FILE_VERSION)
    file = to_schema(path, table, _JobFile)
    if not file.command.strip():
        raise wrong_key(path, "command", "is empty", 'Say what to run, as in command = "python train.py".')
    parameters = file.sweep.parameters if file.sweep else {}
    spec = JobSpec(
        name=_one_line(path, "name", file.name or path.stem),
        command=file.command,
        resources=_resources(path, file.resources or _Resources()),
        parameters={name: _values(path, name, values) for name, values in parameters.items()},
        max_running=file.sweep.max_running if file.sweep else None,
    )
    if spec.task_count > MAX_TASKS:
        problem = f"make more than {MAX_TASKS:,} tasks"
        raise wrong_key(path, "sweep.parameters", problem, "Use fewer values, or several job files.")
    _check_placeholders(path, spec)
    return spec


def _resources(path: Path, written: _Resources) -> Resources:
    fields = asdict(written)
    fields["memory"] = _amount(path, "memory", written.memory, parse_size, '"16G" or "500M"')
    fields["time"] = _amount(path, "time", written.time, parse_duration, '"90m", "2h" or "1-12:00:00"')
    for key, value in fields.items():
        if key in ("exclude", "native"):
            texts = [value] if isinstance(value, str) else value
            fields[key] = tuple(_one_line(path, f"resources.{key}", text) for text in texts)
        elif isinstance(value, str):
            fields[key] = _one_line(path, f"resources.{key}", value)
    for option in fields["native"]:
        if not option.startswith("-"):
            hint = 'Write each option with its value, as in ["--constraint=a100"].'
            raise wrong_key(path, "resources.native", f"{option!r} is not an option", hint)
    return Resources(**fields)


def _amount(
    path: Path, key: str, value: Any, parse: Callable[[str], int | None], examples: str
) -> int | None:
    if value is None:
        return None
    if amount := parse(str(value)):
        return amount
    problem = f"{str(value)[:80]!r} is not an amount above zero with its unit"
    raise wrong_key(path, f"resources.{key}", problem, f"Write it as {examples}.")


def _one_line(path: Path, key: str, text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text) or len(text) > 1000:
        raise wrong_key(path, key, "is not one short line of text", "Use up to 1,000 printable characters.")
    return text.strip()


def _values(path: Path, name: str, written: Any) -> tuple[str, ...]:
    key = f"sweep.parameters.{name}"
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name) or name == OUT:
        hint = f"Use letters, digits, dashes and underscores, and not {OUT}, which is the task's folder."
        raise wrong_key(path, key, "not a usable name", hint)
    values = written if isinstance(written, list) else [written]
    if not values or any(isinstance(value, list | dict) or "\0" in str(value) for value in values):
        raise wrong_key(
            path, key, "not a list of plain values", f'Write it as {name} = [1, 2] or ["a", "b"].'
        )
    return tuple(str(value).lower() if isinstance(value, bool) else str(value) for value in values)


def _check_placeholders(path: Path, spec: JobSpec) -> None:
    used = names_in(spec.command)
    for unused in spec.parameters.keys() - used:
        if mistyped := closest(unused, used - spec.parameters.keys() - {OUT}):
            raise wrong_key(
                path, "command", f"{{{mistyped}}} is not a parameter", f"Did you mean {{{unused}}}?"
            )
    if len({name.replace("-", "_") for name in spec.parameters}) < len(spec.parameters):
        raise wrong_key(path, "sweep.parameters", "two names differ only in - and _", "Rename one.")
    try:
        substitute(spec.command, {name: name for name in (*spec.parameters, OUT)})
    except LiteralPlace as error:
        problem = f"{{{error}}} is inside a quoted here-document"
        raise wrong_key(
            path, "command", problem, "Pass it as an argument, or unquote the delimiter."
        ) from None
