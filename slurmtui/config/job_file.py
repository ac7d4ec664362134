"""Reads a `.toml` job file into a job description."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any

from msgspec import Meta, Struct, defstruct
from msgspec.structs import asdict, replace

from slurmtui.base.text import closest
from slurmtui.base.units import parse_duration, parse_size
from slurmtui.config.job_sweep import WrittenSweep, plain_values, read_sweep, with_quoted
from slurmtui.config.paths import local_path
from slurmtui.config.schema import JobKey, Schedulers
from slurmtui.config.toml_file import WrongKey, read_table, refuse_newer, spelled_as, to_schema, wrong_key
from slurmtui.model.job_id import INDEX_LIST
from slurmtui.model.spec import (
    OUT,
    Environment,
    JobSpec,
    PlaceholderInQuotedHeredoc,
    Resources,
    Script,
    names_in,
    substitute,
    sweep_variables,
)

JOB_FILE_VERSION = 1

_Count = Annotated[int, Meta(ge=1, le=1_000_000)]
_MAY_BE_LISTS = ("exclude", "native", "modules")


class _Resources(Struct, kw_only=True):
    cpus: _Count | None = None
    """`--cpus-per-task`."""
    gpus: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    """GPUs on each node (`--gres`)."""
    gpu_type: str | None = None
    """Their model, such as `a100`."""
    memory: Any = None
    """`--mem`, such as `"16G"`."""
    time: Any = None
    """The walltime, such as `"90m"` or `"1-12:00:00"`."""
    nodes: _Count | None = None
    """`--nodes`."""
    partition: str | None = None
    """`--partition`."""
    account: str | None = None
    """`--account`."""
    qos: str | None = None
    """`--qos`."""
    exclude: list[str] | str = []
    """Nodes to avoid."""
    array: str | None = None
    """A job array without a sweep, such as `"0-99%4"`."""
    max_restarts: Annotated[int, Meta(ge=0, le=1000)] | None = None
    """How often Slurm may requeue it after its time limit or a preemption, or a `spot` task may restart.
    It needs `command`."""
    restart_warning: Any = None
    """How long before the limit the command then gets TERM: by default `"2m"`, and at most half of it."""
    native: list[str] | str = []
    """The scheduler's own options, such as `["--exclusive"]`."""


class _Environment(Struct, kw_only=True):
    modules: list[str] | str = []
    """Names for `module load`."""
    conda: str | None = None
    """An environment to activate. `conda` must be on the PATH or in `$CONDA_EXE`."""
    venv: str | None = None
    """A virtual environment's folder."""
    container: str | None = None
    """An Apptainer or Singularity image, or the pod's or VM's image. Modules load outside it."""
    variables: dict[str, Any] = {}
    """Exported as plain text, as in `{ OMP_NUM_THREADS = "4" }`."""


class _Code(Struct, kw_only=True):
    path: str = "."
    """The local folder."""
    include: list[str] | str = []
    """Paths and globs to send although they are ignored or look like credentials."""


class _Results(Struct, kw_only=True):
    pull: list[str] | str = []
    """Paths and globs to download from the working directory."""
    to: str | None = None
    """A local folder, in place of `download_dir/CLUSTER-ID`. Later runs get `CLUSTER-ID` inside it."""
    clean_up: bool = False
    """Once every task has completed and every result has arrived, delete the unchanged uploads and the
    downloaded files from the `[code]` folder on the cluster."""


class _Cluster(Struct, kw_only=True):
    resources: Any = None
    """Any keys of `[resources]` but `array`. On this cluster each replaces the one there."""


class _JobFile(Struct, kw_only=True):
    version: int = JOB_FILE_VERSION
    """The file's format."""
    name: str | None = None
    """The job's name, by default the file's."""
    command: str | None = None
    """The shell command. `{NAME}` is a sweep's parameter, `{NAME.stem}` that without its folder and suffix,
    and `{out}` a folder for the task's output."""
    script: str | None = None
    """A local batch script to run instead. It allows no `[environment]` or `[sweep]`."""
    remote_script: str | None = None
    """The same, for a script on the cluster."""
    arguments: list[Any] | str = []
    """The script's arguments."""
    workdir: str | None = None
    """Where the job runs, by default your home folder."""
    resources: _Resources | None = None
    """These are for each task, and override `#SBATCH` lines."""
    environment: _Environment | None = None
    """Paths are on the cluster. A step that fails ends the job."""
    code: _Code | None = None
    """The job runs in an uploaded copy of your code."""
    sweep: WrittenSweep | None = None
    """One task runs for each combination of a trial and the parameters, up to 100,000."""
    results: _Results | None = None
    """A path with `{out}` or a parameter is downloaded as each task ends, and any other at the end."""
    clusters: dict[str, _Cluster] = {}
    """Where a cluster differs, by its name in your config."""


def _scheduler_keys(schedulers: Schedulers, section: str) -> dict[str, JobKey]:
    """Returns the keys that schedulers add to one section. Any job file may have any scheduler's keys."""
    keys = (item for kind in schedulers.values() for item in kind.job_keys.items())
    return {name.partition(".")[2]: key for name, key in keys if name.startswith(f"{section}.")}


def _schema(schedulers: Schedulers) -> Any:
    """Returns `_JobFile` with the keys that schedulers add."""
    sections = []
    for section, base in (("resources", _Resources), ("environment", _Environment)):
        added = [(name, key.type, None) for name, key in _scheduler_keys(schedulers, section).items()]
        sections.append((section, defstruct(section, added, bases=(base,), kw_only=True), None))
    cluster = defstruct("cluster", sections[:1], bases=(_Cluster,), kw_only=True)
    clusters: Any = ("clusters", GenericAlias(dict, (str, cluster)), {})
    return defstruct("JobFile", [*sections, clusters], bases=(_JobFile,), kw_only=True)


def is_job_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def read_job_table(path: Path, schedulers: Schedulers) -> dict[str, Any]:
    """Returns the file's table, with key names normalized and decimals left as typed: 1e-4, 3.10."""
    table = read_table(path, parse_float=lambda text: text.replace("_", ""))
    refuse_newer(path, table, JOB_FILE_VERSION)
    return spelled_as(path, table, _schema(schedulers))


def load_job_file(path: Path, schedulers: Schedulers) -> JobSpec:
    spec = parse_job(path, read_job_table(path, schedulers), schedulers)
    return with_quoted(spec, path, read_table(path)) if spec.sweep else spec


def parse_job(path: Path, table: dict[str, Any], schedulers: Schedulers) -> JobSpec:
    """Returns the table's job. Local paths start at the folder of `path`, which need not exist itself."""
    refuse_newer(path, table, JOB_FILE_VERSION)
    file: _JobFile = to_schema(path, table, _schema(schedulers))
    script = _script(path, file)
    code = _code(path, file.code) if file.code else None
    sweep, input_files = read_sweep(path, file.sweep, code or path.parent) if file.sweep else (None, ())
    results = file.results or _Results()
    spec = JobSpec(
        name=_one_line(path, "name", file.name or "") or (None if script else path.stem),
        command=file.command or "",
        script=script,
        arguments=_arguments(path, file.arguments),
        workdir=file.workdir or None,
        resources=_resources(path, file.resources or _Resources(), schedulers),
        environment=_environment(path, file.environment or _Environment(), schedulers),
        sweep=sweep,
        input_files=input_files,
        code=str(code) if code else None,
        include=_include(path, file.code or _Code()),
        pull=tuple([results.pull] if isinstance(results.pull, str) else results.pull),
        clean_up=results.clean_up,
        pull_to=None if results.to is None else str(_results_folder(path, results.to, code)),
    )
    _check_combinations(path, spec)
    _check_placeholders(path, spec)
    if file.clusters:
        spec = replace(spec, cluster_resources=_cluster_resources(path, table, spec, schedulers))
    return spec


def _cluster_resources(
    path: Path, table: dict[str, Any], spec: JobSpec, schedulers: Schedulers
) -> dict[str, Resources]:
    """Returns [resources] with each cluster's own keys in place, by the cluster's name in lower case."""
    schema = _schema(schedulers)
    table = spelled_as(path, table, schema)
    found: dict[str, Resources] = {}
    for name, section in table["clusters"].items():
        key, own = f"clusters.{name}", section.get("resources", {})
        if name.lower() in found:
            raise wrong_key(path, key, "given twice", "Keep one of them.")
        if "array" in own:
            hint = "Move it to [resources]."
            raise wrong_key(path, f"{key}.resources.array", "cannot differ between clusters", hint)
        merged: _JobFile = to_schema(path, {"resources": table.get("resources", {}) | own}, schema)
        try:
            found[name.lower()] = _resources(path, merged.resources or _Resources(), schedulers)
            _check_combinations(path, replace(spec, resources=found[name.lower()]))
        except WrongKey as error:
            raise wrong_key(path, f"{key}.{error.key}", error.problem, error.hint) from None
    return found


def _script(path: Path, file: _JobFile) -> Script | None:
    given = [key for key in ("command", "script", "remote_script") if getattr(file, key) is not None]
    if len(given) > 1:
        raise wrong_key(path, given[1], f"cannot be used with {given[0]}", "Keep one of them.")
    if not given or not getattr(file, given[0]).strip():
        key = given[0] if given else "command"
        raise wrong_key(
            path,
            key,
            "is empty" if given else "missing",
            'Say what to run, as in command = "python train.py".',
        )
    if file.remote_script:
        return Script(file.remote_script, on_cluster=True)
    return Script(str(local_path(file.script, path.parent))) if file.script else None


def _code(path: Path, written: _Code) -> Path:
    folder = local_path(written.path, path.parent)
    if not os.path.isdir(folder):
        raise wrong_key(
            path, "code.path", f"{folder} is not a folder", 'Name the folder to upload, such as ".".'
        )
    return folder


def _results_folder(path: Path, written: str, code: Path | None) -> Path:
    folder = local_path(_one_line(path, "results.to", written), path.parent)
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    for wrong, problem in (
        (not written.strip(), "is empty"),
        (names_in(written), "takes no placeholder"),
        (not os.path.isdir(nearest), f"{nearest} is not a folder"),
        (not os.access(nearest, os.W_OK | os.X_OK), f"{nearest} cannot be written"),
        (code and Path(os.path.realpath(code)).is_relative_to(os.path.realpath(folder)), "holds the code"),
    ):
        if wrong:
            raise wrong_key(path, "results.to", problem, 'Name a folder of their own, such as "results".')
    return folder


def _include(path: Path, written: _Code) -> tuple[str, ...]:
    patterns = [written.include] if isinstance(written.include, str) else written.include
    for pattern in patterns:
        if (
            not _one_line(path, "code.include", pattern)
            or pattern.startswith(("/", "~/"))
            or ".." in pattern.split("/")
        ):
            problem = f"{pattern!r} is not inside the code's folder"
            raise wrong_key(path, "code.include", problem, 'Write paths from that folder, as in [".env"].')
    return tuple(patterns)


def _arguments(path: Path, written: list[Any] | str) -> tuple[str, ...]:
    if isinstance(written, list):
        return plain_values(path, "arguments", written) if written else ()
    try:
        return tuple(shlex.split(written))
    except ValueError:
        raise wrong_key(path, "arguments", "a quote is not closed", "Quote them as in a shell.") from None


def _resources(path: Path, written: _Resources, schedulers: Schedulers) -> Resources:
    fields = _fields_of(path, "resources", written, schedulers)
    fields["memory"] = _amount(path, "memory", written.memory, parse_size, '"16G" or "500M"')
    fields["time"] = _amount(path, "time", written.time, parse_duration, '"90m", "2h" or "1-12:00:00"')
    warning = written.restart_warning
    fields["restart_warning"] = _amount(path, "restart_warning", warning, parse_duration, '"30s" or "5m"')
    for option in fields["native"]:
        if not option.startswith("-"):
            hint = 'Write each option with its value, as in ["--constraint=a100"].'
            raise wrong_key(path, "resources.native", f"{option!r} is not an option", hint)
        try:
            shlex.split(option)
        except ValueError:
            raise wrong_key(
                path, "resources.native", "a quote is not closed", "Quote it as in a shell."
            ) from None
    if fields["array"] and not re.fullmatch(rf"{INDEX_LIST}(%[0-9]{{1,9}})?", fields["array"]):
        raise wrong_key(
            path, "resources.array", "not a list of tasks", 'Write it as "0-9", "1,3,7" or "0-99%4".'
        )
    return Resources(**fields)


def _environment(path: Path, written: _Environment, schedulers: Schedulers) -> Environment:
    fields = _fields_of(path, "environment", written, schedulers)
    fields["modules"] = tuple(
        module for entry in fields["modules"] for module in entry.replace(",", " ").split()
    )
    fields["variables"] = {}
    for name, value in written.variables.items():
        key = f"environment.variables.{name}"
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise wrong_key(path, key, "not a variable's name", "Use letters, digits and underscores.")
        if isinstance(value, list | dict):
            raise wrong_key(path, key, "not a plain value", f'Write it as {name} = "text".')
        (fields["variables"][name],) = plain_values(path, key, value)
    return Environment(**fields)


def _fields_of(path: Path, section: str, written: Struct, schedulers: Schedulers) -> dict[str, Any]:
    """Returns a section's fields, with each text checked to be one line, and schedulers' keys set apart."""
    fields = asdict(written)
    for key, value in fields.items():
        if key in _MAY_BE_LISTS:
            texts = [value] if isinstance(value, str) else value
            fields[key] = tuple(line for text in texts if (line := _one_line(path, f"{section}.{key}", text)))
        elif isinstance(value, str):
            fields[key] = _one_line(path, f"{section}.{key}", value) or None
    given = {}
    for key, declared in _scheduler_keys(schedulers, section).items():
        if value := fields.pop(key, None):
            given[key] = value
            if declared.check:
                declared.check(path, f"{section}.{key}", value)
    return fields | {"scheduler_keys": given}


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


def _check_combinations(path: Path, spec: JobSpec) -> None:
    needs_a_command = "A script goes in unchanged. Use a command, which can call the script."
    for wrong, key, problem, hint in (
        (spec.script and spec.sweep, "sweep", "needs a command", needs_a_command),
        (
            spec.script and spec.environment != Environment(),
            "environment",
            "needs a command",
            needs_a_command,
        ),
        (
            spec.script and spec.resources.max_restarts,
            "resources.max_restarts",
            "needs a command",
            needs_a_command,
        ),
        (
            spec.resources.restart_warning and spec.resources.max_restarts is None,
            "resources.restart_warning",
            "needs max_restarts",
            "Add max_restarts = 5, or remove it.",
        ),
        (spec.arguments and not spec.script, "arguments", "are for a script", "Write them into the command."),
        (spec.pull_to and not spec.pull, "results.to", "would get no results", 'Add pull = ["{out}"].'),
        (spec.sweep and spec.resources.array, "resources.array", "is set by the sweep", "Remove it."),
        (
            spec.clean_up and not spec.code,
            "results.clean_up",
            "needs [code]",
            "Only a folder that slurmtui made is removed.",
        ),
        (
            spec.clean_up and not spec.pull,
            "results.clean_up",
            "would leave no results",
            'Add pull = ["{out}"].',
        ),
    ):
        if wrong:
            raise wrong_key(path, key, problem, hint)


def _check_placeholders(path: Path, spec: JobSpec) -> None:
    used, parameters = names_in(spec.command), spec.sweep.parameters.keys() if spec.sweep else set()
    for unused in parameters - used:
        if mistyped := closest(unused, used - parameters - {OUT}):
            raise wrong_key(
                path, "command", f"{{{mistyped}}} is not a parameter", f"Did you mean {{{unused}}}?"
            )
    for pattern in spec.pull:
        if not pattern.strip():
            raise wrong_key(path, "results.pull", "has an empty path", "For the whole folder, write a dot.")
        if unknown := names_in(pattern) - parameters - (used & {OUT}):
            problem = (
                "the command does not use {out}"
                if OUT in unknown
                else f"{{{min(unknown)}}} is not a parameter"
            )
            raise wrong_key(path, "results.pull", problem, "Name a path that the job writes.")
    placeholders = sweep_variables(spec.sweep, spec.command) if spec.sweep else {}
    try:
        substitute(spec.command, {name: name for name in (*placeholders, OUT)})
    except PlaceholderInQuotedHeredoc as error:
        problem = f"{{{error}}} is inside a quoted here-document"
        raise wrong_key(
            path, "command", problem, "Pass it as an argument, or unquote the delimiter."
        ) from None
