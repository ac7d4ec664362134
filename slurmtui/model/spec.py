"""A job described once, for any scheduler to render, and the `{name}` placeholders in its command."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.model.sweep import Sweep

MAX_TASKS = 100_000
MAX_ARRAY_TASKS = 1_000_000
"""The limit for a job array that is not a sweep, where its scheduler allows so many."""

RESTART_WARNING = 120
"""The default for `restart_warning`."""

OUT = "out"
"""`{out}` in a command is the task's own folder."""

_STEM = ".stem"
_NAME = r"(?<!\$)\{(?P<name>(?P<base>[A-Za-z_][A-Za-z0-9_-]*)(?:\.stem)?)\}"
_HEREDOC = r"(?<!<)<<-?[ \t]*(?P<quote>['\"\\]?)(?P<end>[A-Za-z_]\w*)['\"]?"
_TOKENS = {
    "'": re.compile(rf"{_NAME}|'"),
    '"': re.compile(rf'{_NAME}|\\.|\$\(|"', re.DOTALL),
    "(": re.compile(rf"{_NAME}|\\.|(?<!\S)#[^\n]*|{_HEREDOC}|[()'\"\n]", re.DOTALL),
}
_FORMS = {"(": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}


class Resources(Struct, frozen=True, kw_only=True):
    """What each task asks for. Memory is in bytes and time in seconds; GPUs and memory are per node."""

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
    max_restarts: int | None = None
    restart_warning: int | None = None
    native: tuple[str, ...] = ()
    scheduler_keys: Mapping[str, Any] = {}
    """The values given for the keys that schedulers add to a job file's [resources]."""


class Environment(Struct, frozen=True, kw_only=True):
    """The software environment that a job runs in. Its paths are on the cluster."""

    modules: tuple[str, ...] = ()
    conda: str | None = None
    venv: str | None = None
    container: str | None = None
    variables: Mapping[str, str] = {}
    scheduler_keys: Mapping[str, Any] = {}
    """The values given for the keys that schedulers add to a job file's [environment]."""


class Script(Struct, frozen=True):
    """A batch script that the user wrote, which is submitted unchanged."""

    path: str
    on_cluster: bool = False
    content: bytes | None = None
    """The script's bytes, if it is no longer read from its path, as in a rerun."""


class JobSpec(Struct, frozen=True, kw_only=True):
    """The description of a job. It has a `command` or a `script`."""

    name: str | None = None
    command: str = ""
    script: Script | None = None
    arguments: tuple[str, ...] = ()
    workdir: str | None = None
    resources: Resources = Resources()
    cluster_resources: Mapping[str, Resources] = {}
    """What takes the place of `resources` on some clusters, by their names in lower case."""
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
    pull_to: str | None = None
    """The local folder for the results."""

    def on_cluster(self, name: str) -> "JobSpec":
        """Returns the job with the resources that it has on this cluster."""
        return replace(self, resources=self.cluster_resources.get(name.lower(), self.resources))


def file_safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:100]


def out_stem(spec: JobSpec) -> str:
    """Returns the start of `{out}` in the working directory. The job's id and the task's number follow."""
    return f"out/{file_safe(spec.name or 'job')}-"


class PlaceholderInQuotedHeredoc(ValueError):
    """A placeholder stands in a quoted here-document, where the shell expands nothing."""


def names_in(command: str) -> set[str]:
    """Returns the names of the `{name}` and `{name.stem}` placeholders in the text."""
    return {match["base"] for match in re.finditer(_NAME, command)}


def placeholders_in(command: str) -> set[str]:
    """Returns the text's placeholders as they are written, less their braces."""
    return {match["name"] for match in re.finditer(_NAME, command)}


class SweepVariable(NamedTuple):
    """The shell variable of one placeholder. It has each of its values for `stride` tasks in a row."""

    name: str
    values: tuple[str, ...]
    stride: int


def sweep_variables(sweep: Sweep, command: str) -> dict[str, SweepVariable]:
    """Returns by placeholder the variable of each parameter, and of each stem that the command uses."""
    used, variables = placeholders_in(command), {}
    for name, values in sweep.parameters.items():
        word, stride = name.replace("-", "_"), sweep.stride(name)
        variables[name] = SweepVariable(f"sweep_{word}", values, stride)
        if name + _STEM in used:
            variables[name + _STEM] = SweepVariable(f"sweepstem_{word}", tuple(map(_stem, values)), stride)
    return variables


def _stem(value: str) -> str:
    return PurePosixPath(value).stem


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """Returns the text with values pasted in for its placeholders. Only for a path, which no shell reads."""

    def value(match: re.Match[str]) -> str:
        if (found := values.get(match["base"])) is None:
            return match[0]
        return found if match["name"] == match["base"] else _stem(found)

    return re.sub(_NAME, value, text)


def substitute(command: str, variables: Mapping[str, str]) -> str:
    """Returns the shell command with each `{name}` turned into a variable, quoted to suit its context.

    A value is never pasted into the command. So whatever it holds, it is data and stays one word.
    `variables` maps a placeholder to its variable. Other braces are left alone, as awk's are.
    """
    output = []
    contexts = ["("]
    heredocs: list[re.Match[str]] = []
    position = 0
    while token := _TOKENS[contexts[-1]].search(command, position):
        text = token[0]
        output.append(command[position : token.start()])
        position = token.end()
        if token["name"] in variables:
            text = _FORMS[contexts[-1]] % variables[token["name"]]
        elif text in ("'", '"'):
            contexts = contexts[:-1] if contexts[-1] == text else [*contexts, text]
        elif text in ("(", "$("):
            contexts.append("(")
        elif text == ")":
            contexts = contexts[:-1] or ["("]
        elif text.startswith("<<"):
            heredocs.append(token)
        while token[0] == "\n" and heredocs:
            body, position = _heredoc(command, position, heredocs.pop(0), variables)
            text += body
        output.append(text)
    return "".join(output) + command[position:]


def _heredoc(
    command: str, start: int, opening: re.Match[str], variables: Mapping[str, str]
) -> tuple[str, int]:
    closing = re.compile(rf"^\t*{opening['end']}$\n?", re.MULTILINE).search(command, start)
    if closing is None:
        # It was a shift, as in $((1 << n)).
        return "", start
    body = command[start : closing.end()]
    if opening["quote"] and (used := placeholders_in(body) & variables.keys()):
        raise PlaceholderInQuotedHeredoc(min(used))

    def variable(match: re.Match[str]) -> str:
        return _FORMS['"'] % variables[match["name"]] if match["name"] in variables else match[0]

    return re.sub(_NAME, variable, body), closing.end()
