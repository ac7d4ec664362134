"""Checks and converts the API's arguments, by the rules of the config and of job files."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from slurmtui.api.records import RemoteScript, ScriptText
from slurmtui.config.load import checked_cluster, find_config
from slurmtui.config.paths import local_path
from slurmtui.config.schema import Config
from slurmtui.config.toml_file import wrong_key
from slurmtui.errors import UsageError
from slurmtui.model.spec import MAX_TASKS, JobSpec, Script, file_safe
from slurmtui.services.submit.plan import PlanRequest, checked_script, spec_from_table
from slurmtui.services.submit.submitter import SubmitRequest
from slurmtui.services.workspace import config_from_table, load_config

LocalPath = str | os.PathLike[str]
Submittable = LocalPath | ScriptText | RemoteScript | Mapping[str, object]
Clusters = Mapping[str, Mapping[str, object]]

# Stand-ins for a file's path: errors start with these, and local paths start at the current folder.
_IN_CODE, _DESCRIPTION = Path("Client"), Path("job")
_MAX_DEPTH = 10


def read_config(file: LocalPath | None, clusters: Clusters | None) -> tuple[Config, Path]:
    """Returns a client's config and its path, from a config file or from `clusters`."""
    if clusters is None:
        try:
            path = find_config(None if file is None else checked_text("config", file))
        except UsageError as error:
            error.hint = error.hint.replace("--config", "the path given as config")
            raise
        return load_config(path), path
    if file is not None:
        raise UsageError("Both config and clusters were given", hint="Keep one of them.")
    config = config_from_table(_IN_CODE, {"clusters": _as_toml(_IN_CODE, "clusters", clusters, float)})
    if not config.clusters:
        raise wrong_key(_IN_CODE, "clusters", "is empty", 'Describe one: {"alpha": {"host": "me@alpha"}}.')
    checked = {name: checked_cluster(_IN_CODE, name, cluster) for name, cluster in config.clusters.items()}
    return Config(clusters=checked, download_dir=str(local_path(config.download_dir))), _IN_CODE


async def read_request(
    job: Submittable,
    workdir: str | None,
    code: LocalPath | None,
    arguments: Sequence[str],
    native_options: Sequence[str],
) -> PlanRequest:
    def request_for(file: str, *, on_cluster: bool = False) -> SubmitRequest:
        return SubmitRequest(
            file=file,
            on_cluster=on_cluster,
            workdir=None if workdir is None else checked_text("workdir", workdir),
            code=None if code is None else checked_text("code", code),
            arguments=_checked_arguments("arguments", arguments),
            native_options=_checked_arguments("native_options", native_options),
        )

    match job:
        case RemoteScript():
            return await request_for(checked_text("The script's path", job.path), on_cluster=True).read()
        case ScriptText():
            name = file_safe(checked_text("The script's name", job.name)).lstrip(".-") or "job.sh"
            return request_for(name).applied_to(JobSpec(script=Script(name, content=_script(job.text, name))))
        case Mapping():
            # A job file's decimals, too, are read as text.
            table = _as_toml(_DESCRIPTION, "", job, lambda number: repr(float(number)))
            return request_for(_DESCRIPTION.name).applied_to(await spec_from_table(_DESCRIPTION, table))
        case str() if "\n" in job or job.startswith("#!"):
            raise UsageError("A script's text was given as its path", hint="Pass ScriptText(text).")
        case str() | os.PathLike():
            return await request_for(checked_text("The path to submit", job)).read()
    raise UsageError(
        f"A {type(job).__name__} cannot be submitted",
        hint="Give a path, a ScriptText, a RemoteScript, or a dict with a job file's keys.",
    )


def checked_text(what: str, value: object, *, may_be_empty: bool = False) -> str:
    """Returns a str or a path as text, or raises a UsageError that names `what`."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text or not (text or may_be_empty):
        raise UsageError(
            f"{what} cannot be {repr(value)[:80]}", hint="Give it as text, with no NUL character."
        )
    return text


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise UsageError(
            f"timeout cannot be {timeout!r}", hint="Give seconds above zero, or None for no limit."
        )
    return timeout


def checked_lines(lines: int | None) -> int | None:
    if lines is not None and not (isinstance(lines, Integral) and lines >= 0):
        raise UsageError(f"lines cannot be {lines!r}", hint="Give a whole number from 0, or None for all.")
    return lines


def _script(text: object, name: str) -> bytes:
    try:
        if isinstance(text, str):
            return checked_script(text.encode(errors="surrogateescape"), name)
    except UnicodeEncodeError:
        pass
    raise UsageError(f"{name} is not text", hint="Give ScriptText a str that can be written as UTF-8.")


def _checked_arguments(what: str, values: Sequence[str]) -> tuple[str, ...]:
    # A str is a sequence too, of its letters.
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise UsageError(
            f"{what} is not a list", hint='Give each argument as its own string, as in ["--first", "second"].'
        )
    return tuple(checked_text(f"A word of {what}", value, may_be_empty=True) for value in values)


def _as_toml(path: Path, key: str, value: object, decimal: Any, depth: int = 0) -> Any:
    """Returns the value as a TOML file would hold it, or raises if none could.

    None is refused, since a missing `host` would mean this machine.
    """
    match value:
        case _ if depth > _MAX_DEPTH:
            raise wrong_key(path, key, "is nested too deeply", "Check that it does not contain itself.")
        case bool():
            return value
        case str():
            return str.__str__(value)
        case Integral():
            return int(value)
        case Real():
            return decimal(value)
        case os.PathLike():
            return os.fsdecode(value)
        case Mapping() if all(isinstance(name, str) for name in value):
            return {
                name: _as_toml(path, f"{key}.{name}".removeprefix("."), item, decimal, depth + 1)
                for name, item in value.items()
            }
        case list() | tuple() | range() if len(value[: MAX_TASKS + 1]) <= MAX_TASKS:
            return [_as_toml(path, key, item, decimal, depth + 1) for item in value]
    hint = f"Give text, a number, a bool, a path, a list of up to {MAX_TASKS:,} or a dict with text keys."
    raise wrong_key(
        path,
        key or "a key",
        f"{repr(value)[:80]} is the wrong kind of value",
        "Leave the key out instead." if value is None else hint,
    )
