"""What is typed into the submit form, and the defaults that are shown for its empty fields."""

import copy
import os
import re
import shlex
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

import tomli_w
from msgspec.structs import replace

from slurmtui.base.files import atomic_write
from slurmtui.base.units import format_duration, format_size
from slurmtui.config.job_file import JOB_FILE_VERSION, is_job_file, parse_job, read_job_table
from slurmtui.config.paths import local_path
from slurmtui.config.toml_file import WrongKey, wrong_key
from slurmtui.errors import (
    ActionFailed,
    NoWorkdir,
    SlurmtuiError,
    Unreachable,
    UsageError,
    WrongOption,
    WrongWorkdir,
)
from slurmtui.model.run import FormValues
from slurmtui.model.spec import JobSpec, Script
from slurmtui.model.submission import Submission
from slurmtui.schedulers.capabilities import ResolvesRequests
from slurmtui.schedulers.registry import SCHEDULERS
from slurmtui.schedulers.sbatch.options import COMMAND_LINE, SCRIPT, Option
from slurmtui.schedulers.sbatch.request import EffectiveRequest
from slurmtui.schedulers.sbatch.resources import needs
from slurmtui.services.local import current_folder
from slurmtui.services.submit.plan import PlannedPart
from slurmtui.services.submit.request import RerunSource

WHAT = "what"
"""The field for the script or the command."""
CODE = "code.path"
OPTIONS = "resources.native"
FIELDS = (
    *(WHAT, "arguments", "workdir", CODE, "name"),
    *(
        f"resources.{key}"
        for key in ("partition", "account", "qos", "cpus", "gpus", "gpu_type", "memory", "time", "array")
    ),
    *(f"environment.{key}" for key in ("modules", "conda", "venv", "container")),
    OPTIONS,
)
_NEWLINE = "⏎"

WITH_DEFAULTS = ("name", *(field for field in FIELDS if field.startswith("resources.") and field != OPTIONS))
_UNITS = {
    "--gpus": " in all",
    **dict.fromkeys(("--gpus-per-task", "--tres-per-task"), " per task"),
    "--gpus-per-socket": " per socket",
    "--mem-per-cpu": " per CPU",
    **dict.fromkeys(("--mem-per-gpu", "--cpus-per-gpu"), " per GPU"),
}
_FORMATS: dict[str, Callable[[Any], str]] = {"memory": format_size, "time": format_duration}


class Kind(Enum):
    """What a draft runs. The values, except ORIGINAL's, are keys of a job file."""

    LOCAL = "script"
    REMOTE = "remote_script"
    COMMAND = "command"
    ORIGINAL = "original"


class Draft:
    """The submit form's values. They make a job file's table, so the two are checked and saved alike."""

    def __init__(self) -> None:
        self.kind = Kind.LOCAL
        self.values = dict.fromkeys(FIELDS, "")
        self.origin: RerunSource | None = None
        self.path = current_folder() / "job.toml"
        """The job file that it was loaded from, or would be saved to."""
        self._rest: dict[str, Any] = {}
        """The keys of a loaded file that the form has no field for."""

    @classmethod
    def load(cls, path: Path) -> "Draft":
        draft, table = cls(), read_job_table(path, SCHEDULERS)
        spec = parse_job(path, table, SCHEDULERS)
        draft.path, draft._rest = path, table
        draft.kind = next(kind for kind in Kind if kind.value in table)
        for field in FIELDS:
            section, _, key = draft._key(field).rpartition(".")
            # No one value is true of every cluster, so the field shows the chosen one's as its default.
            if section == "resources" and any(key in own for own in _cluster_resources(table)):
                continue
            value = (table.get(section, {}) if section else table).pop(key, "")
            if isinstance(value, list):
                value = shlex.join(spec.arguments) if field == "arguments" else " ".join(value)
            draft.values[field] = str(value).strip().replace("\n", _NEWLINE)
        draft.values[CODE] = draft.values[CODE] or ("." if "code" in table else "")
        draft.values["name"] = draft.values["name"] or (path.stem if draft.kind is Kind.COMMAND else "")
        return draft

    @classmethod
    def of_form(cls, form: FormValues) -> "Draft":
        draft = cls()
        draft.kind, draft.path, draft._rest = Kind(form.kind), Path(form.path), form.rest
        draft.values |= {field: text for field, text in form.values.items() if field in FIELDS}
        return draft

    def as_form(self) -> FormValues | None:
        """Returns what to store of it. A rerun's script is no file that could be offered again."""
        if self.kind is Kind.ORIGINAL:
            return None
        values = {field: text for field, text in self.values.items() if text.strip() and self.has(field)}
        return FormValues(kind=self.kind.value, values=values, path=str(self.path), rest=self._rest)

    @classmethod
    def of_rerun(cls, origin: RerunSource) -> "Draft":
        draft, submission = cls(), origin.submission
        draft.kind, draft.origin = Kind.ORIGINAL, origin
        draft.values |= {
            WHAT: submission.file_name,
            "arguments": shlex.join(submission.arguments),
            # A file that is no script says for itself where it runs.
            "workdir": submission.workdir if submission.script.startswith(b"#!") else "",
            CODE: origin.source.code if origin.uploads else "",
            OPTIONS: shlex.join(submission.native_options),
        }
        return draft

    @property
    def repeats(self) -> RerunSource | None:
        """The job that this reruns, or None once another script or a command is chosen."""
        return self.origin if self.kind is Kind.ORIGINAL else None

    @property
    def differs_by_cluster(self) -> bool:
        return any(_cluster_resources(self._rest))

    @property
    def job_file(self) -> str | None:
        """The path of the job file that it names, or was loaded from."""
        what = self.values[WHAT].strip()
        if self.kind is Kind.LOCAL and is_job_file(what):
            return str(local_path(what, self.path.parent))
        return str(self.path) if self._rest else None

    def has(self, field: str) -> bool:
        """Whether the field applies. A script has no environment fields, and a command no arguments."""
        return not field.startswith("arguments" if self.kind is Kind.COMMAND else "environment.")

    def copy(self) -> "Draft":
        other = copy.copy(self)
        other.values = dict(self.values)
        return other

    def mistakes(self) -> dict[str, str]:
        """Returns an error message for each field that is wrong whatever the others hold."""
        found = {}
        for field, text in self.values.items():
            if field != WHAT and text.strip() and self.has(field):
                table: dict[str, Any] = {"command" if self.kind is Kind.COMMAND else "remote_script": "x"}
                try:
                    self._put_field(table, field)
                    parse_job(self.path, table, SCHEDULERS)
                except WrongKey as error:
                    found[field] = f"{error.problem[:1].upper()}{error.problem[1:]}. {error.hint}"
        return found

    def field_for(self, key: str) -> str | None:
        return next((field for field in FIELDS if self._key(field) == key), None)

    def field_at_fault(self, error: SlurmtuiError) -> str | None:
        """Returns the field that caused an error found in planning, if one did."""
        if isinstance(error, NoWorkdir | WrongWorkdir):
            return "workdir"
        if isinstance(error, WrongOption):
            is_in_script = error.title.startswith("#SBATCH") and self.kind is not Kind.COMMAND
            return WHAT if is_in_script else OPTIONS
        name = os.path.basename(self.values[WHAT].strip())
        return WHAT if name and name in error.title and not isinstance(error, Unreachable) else None

    def spec(self) -> JobSpec:
        """Returns the job that the form describes. It reads files, so call it in a thread."""
        spec = parse_job(*self._table(), SCHEDULERS)
        if origin := self.repeats:
            script = Script(origin.submission.file_name, True, origin.submission.script)
            return origin.with_code(replace(spec, script=script, pull=origin.pull))
        return spec

    def save(self, target: Path) -> None:
        if self.kind is Kind.ORIGINAL:
            raise UsageError(
                "The original script is not a file that a job file could name",
                hint="Choose a script or a command.",
            )
        path, table = self._table()
        parse_job(path, table, SCHEDULERS)
        if target.parent != path.parent:
            _move_paths(table, path.parent, target.parent)
        try:
            content = tomli_w.dumps({"version": JOB_FILE_VERSION} | table, multiline_strings=True).encode()
            with atomic_write(target, mode=0o666) as file:
                file.write(content)
        except (OSError, UnicodeEncodeError) as error:
            raise ActionFailed(
                f"Cannot save {target}: {getattr(error, 'strerror', 'a name is not UTF-8')}",
                hint="Choose another place.",
            ) from None

    def _table(self) -> tuple[Path, dict[str, Any]]:
        path, table, what = self.path, copy.deepcopy(self._rest), self.values[WHAT].strip()
        names_a_job_file = self.kind is Kind.LOCAL and is_job_file(what)
        if names_a_job_file:
            path = local_path(what, path.parent)
            table = read_job_table(path, SCHEDULERS)
        elif not what:
            raise wrong_key(path, self._key(WHAT), "there is nothing to run", "Type it here.")
        elif not self.values[CODE].strip():
            table.pop("code", None)
        for field, text in self.values.items():
            if text.strip() and self.has(field) and not (names_a_job_file and field == WHAT):
                self._put_field(table, field)
        if names_a_job_file and (code := self.values[CODE].strip()):
            table["code"]["path"] = str(local_path(code, self.path.parent))
        return path, {key: value for key, value in table.items() if value != {} or key == "code"}

    def _key(self, field: str) -> str:
        return field if field != WHAT else "remote_script" if self.kind is Kind.ORIGINAL else self.kind.value

    def _put_field(self, table: dict[str, Any], field: str) -> None:
        text = self.values[field].strip()
        value: object = text.replace(_NEWLINE, "\n")
        if field == OPTIONS:
            value = self._options(text)
        elif field in ("resources.cpus", "resources.gpus") and re.fullmatch("[0-9]{1,18}", text):
            value = int(text)
        elif field == "environment.modules":
            value = text.split()
        section, _, key = self._key(field).rpartition(".")
        (table.setdefault(section, {}) if section else table)[key] = value
        # What is typed holds on whichever cluster is chosen.
        for own in _cluster_resources(table) if section == "resources" else ():
            own.pop(key, None)

    def _options(self, text: str) -> list[str]:
        """Splits the text into options, each with its value."""
        try:
            arguments = shlex.split(text)
        except ValueError:
            raise wrong_key(
                self.path, OPTIONS, "a quote is not closed", "Quote them as in a shell."
            ) from None
        options: list[str] = []
        for argument in arguments:
            name, equals, value = argument.partition("=")
            if argument.startswith("-") or not options:
                is_plain = equals and name == shlex.quote(name)
                options.append(f"{name}={shlex.quote(value)}" if is_plain else shlex.quote(argument))
            else:
                options[-1] += f" {shlex.quote(argument)}"
        return options


def _cluster_resources(table: dict[str, Any]) -> list[dict[str, Any]]:
    return [section.get("resources", {}) for section in table.get("clusters", {}).values()]


def _move_paths(table: dict[str, Any], old: Path, new: Path) -> None:
    """Rewrites the table's local paths, which start at the job file's folder, for a new folder."""

    def moved(path: str) -> str:
        return path if path.startswith(("/", "~")) else os.path.relpath(old / path, new)

    if "script" in table:
        table["script"] = moved(table["script"])
    if "code" in table:
        table["code"]["path"] = moved(table["code"].get("path", "."))
    if "to" in table.get("results", {}):
        table["results"]["to"] = moved(table["results"]["to"])
    for source in table.get("sweep", {}).get("parameters", {}).values():
        if isinstance(source, dict) and "files" in source:
            source["files"] = moved(source["files"])


def defaults(draft: Draft, part: PlannedPart) -> dict[str, str]:
    """Returns what each field gives if left empty, and from where, such as `4G per CPU (script)`.

    A field that nothing sets is left out.
    """
    scheduler, whole = part.cluster.scheduler, part.submission
    is_typed = draft.kind is Kind.COMMAND and not draft.differs_by_cluster
    # Without what the form adds. A job file's script has that among its own lines.
    bare = replace(whole, native_options=(), script=b"" if whole.is_from_job_file else whole.script)
    in_script = "options" if is_typed else "job file" if whole.is_from_job_file else "script"
    sources = {SCRIPT: in_script, COMMAND_LINE: "options"}

    def settings(submission: Submission, source: str) -> dict[str, tuple[str, str]]:
        if isinstance(scheduler, ResolvesRequests):
            return _settings_of(scheduler.effective_request(submission), sources)
        asked = scheduler.requested_resources(submission)
        values = {key: getattr(asked, key, None) for key in map(_key, WITH_DEFAULTS)}
        return {key: (_FORMATS.get(key, str)(value), source) for key, value in values.items() if value}

    before = settings(bare, in_script)
    after = settings(whole, in_script if whole.is_from_job_file else "options")
    found = {}
    for field in WITH_DEFAULTS:
        old, new = before.get(_key(field)), after.get(_key(field))
        is_unchanged = old and new and old[0] == new[0] and not whole.is_from_job_file
        if shown := old if draft.values[field].strip() or is_unchanged else new:
            found[field] = "{} ({})".format(*shown)
    return found


def _key(field: str) -> str:
    return field.removeprefix("resources.")


def _settings_of(request: EffectiveRequest, sources: dict[str, str]) -> dict[str, tuple[str, str]]:
    found = {
        key: (", ".join(map(_amount, options)), sources.get(options[-1].source, "environment"))
        for key in map(_key, WITH_DEFAULTS)
        if (options := request.setting(key))
    }
    if kind := request.resources.gpu_type:
        found["gpu_type"] = kind, found["gpus"][1]
    return found


def _amount(option: Option) -> str:
    value = needs({option.name: option.value}).gpus if option.name == "--gres" else option.value
    return f"{value}{_UNITS.get(option.name, '')}"
