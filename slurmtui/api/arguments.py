"""Checks and converts the API's arguments, by the rules of the config and of job files."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path

from msgspec.structs import replace

from slurmtui.api.dicts import as_list, as_toml, errors_about_dicts, plain
from slurmtui.api.records import RemoteScript, ScriptText
from slurmtui.config.job_sweep import with_quoted
from slurmtui.config.load import checked_cluster, find_config
from slurmtui.config.paths import local_path
from slurmtui.config.schema import Config
from slurmtui.config.toml_file import wrong_key
from slurmtui.errors import UsageError
from slurmtui.model.spec import JobSpec, Script, file_safe
from slurmtui.model.submission import NotABatchScript
from slurmtui.services.submit.job_source import check_script, checked_script, spec_from_table
from slurmtui.services.submit.request import PlanRequest
from slurmtui.services.submit.submit_request import SubmitRequest
from slurmtui.services.workspace import config_from_table, load_config

LocalPath = str | os.PathLike[str]
Submittable = LocalPath | ScriptText | RemoteScript | Mapping[str, object]
Clusters = Mapping[str, Mapping[str, object]]

# Stand-ins for a file's path: errors start with these, and local paths start at the current folder.
_IN_CODE, _DESCRIPTION = Path("Client"), Path("job")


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
    with errors_about_dicts():
        return _described_config(clusters), _IN_CODE


def _described_config(clusters: Clusters) -> Config:
    tables = as_toml(_IN_CODE, "clusters", clusters, float)
    config = config_from_table(_IN_CODE, {"clusters": tables})
    if not config.clusters:
        raise wrong_key(_IN_CODE, "clusters", "is empty", 'Describe one: {"alpha": {"host": "me@alpha"}}.')
    # A service that logs in with each visitor's key must not let one in on the login of another.
    checked = {
        name: replace(
            checked_cluster(_IN_CODE, name, cluster), share_login=tables[name].get("share_login", False)
        )
        for name, cluster in config.clusters.items()
    }
    return Config(clusters=checked, download_dir=str(local_path(config.download_dir)))


async def read_request(
    job: Submittable,
    workdir: str | None,
    code: LocalPath | None,
    arguments: Iterable[object],
    native_options: Iterable[object],
) -> PlanRequest:
    def request_for(file: str, *, on_cluster: bool = False) -> SubmitRequest:
        return SubmitRequest(
            file=file,
            on_cluster=on_cluster,
            workdir=None if workdir is None else checked_text("workdir", workdir),
            code=None if code is None else checked_text("code", code),
            arguments=checked_arguments("arguments", arguments),
            native_options=checked_arguments("native_options", native_options),
        )

    match job:
        case RemoteScript():
            return await request_for(checked_text("The script's path", job.path), on_cluster=True).read()
        case ScriptText():
            name = file_safe(checked_text("The script's name", job.name)).lstrip(".-") or "job.sh"
            return request_for(name).applied_to(JobSpec(script=Script(name, content=_script(job.text, name))))
        case Mapping():
            with errors_about_dicts():
                # A job file's decimals, too, are read as text.
                spec = await spec_from_table(_DESCRIPTION, as_toml(_DESCRIPTION, "", job, repr))
            spec = with_quoted(spec, _DESCRIPTION, as_toml(_DESCRIPTION, "", job, float))
            return request_for(_DESCRIPTION.name).applied_to(spec)
        case str() if "\n" in job or job.startswith("#!"):
            raise UsageError("A script's text was given as its path", hint="Pass ScriptText(text).")
        case str() | os.PathLike():
            return await _read_file(request_for(checked_text("The path to submit", job)))
    raise UsageError(
        f"A {type(job).__name__} cannot be submitted",
        hint="Give a path, a ScriptText, a RemoteScript, or a dict with a job file's keys.",
    )


async def _read_file(named: SubmitRequest) -> PlanRequest:
    request = await named.read()
    try:
        await check_script(request.spec)
    except NotABatchScript as error:
        if not request.job_file:
            command = " ".join(filter(None, (error.command, shlex.join(named.arguments))))
            job = {"command": command, "code": {"path": os.path.dirname(named.file) or "."}}
            error.hint = f"Give the command that runs it: submit({json.dumps(job, ensure_ascii=False)})"
        raise
    return request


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


def checked_arguments(what: str, values: object) -> tuple[str, ...]:
    if (words := as_list(values)) is None:
        raise UsageError(
            f"{what} is not a list", hint='Give each argument as its own string, as in ["--first", "second"].'
        )
    # Numbers are spelled as in a job file.
    texts = (str(word).lower() if isinstance(word, int | float) else word for word in map(plain, words))
    return tuple(checked_text(f"A word of {what}", text, may_be_empty=True) for text in texts)
