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


# Turns `{name}` in a shell command into a shell variable, quoted to suit the place where it stands.
#
# A value is never pasted into the command. So whatever it holds, it is data and stays one word.

_NAME = r"(?<!\$)\{(?P<name>[A-Za-z_][A-Za-z0-9_-]*)\}"
_HEREDOC = r"(?<!<)<<-?[ \t]*(?P<quote>['\"\\]?)(?P<end>[A-Za-z_]\w*)['\"]?"
_TOKENS = {
    "'": re.compile(rf"{_NAME}|'"),
    '"': re.compile(rf'{_NAME}|\\.|\$\(|"', re.DOTALL),
    "(": re.compile(rf"{_NAME}|\\.|(?<!\S)#[^\n]*|{_HEREDOC}|[()'\"\n]", re.DOTALL),
}
_FORMS = {"(": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}


class LiteralPlace(ValueError):
    """A placeholder stands in a quoted here-document, where the shell expands nothing."""


def names_in(command: str) -> set[str]:
    return set(re.findall(_NAME, command))


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """For a path, which no shell reads."""
    return re.sub(_NAME, lambda match: values.get(match["name"], match[0]), text)


def substitute(command: str, variables: Mapping[str, str]) -> str:
    """`variables` maps a placeholder to its variable. Other braces are left alone, as awk's are."""
    output = []
    places = ["("]
    heredocs: list[re.Match[str]] = []
    position = 0
    while token := _TOKENS[places[-1]].search(command, position):
        text = token[0]
        output.append(command[position : token.start()])
        position = token.end()
        if token["name"] in variables:
            text = _FORMS[places[-1]] % variables[token["name"]]
        elif text in ("'", '"'):
            places = places[:-1] if places[-1] == text else [*places, text]
        elif text in ("(", "$("):
            places.append("(")
        elif text == ")":
            places = places[:-1] or ["("]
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
    if opening["quote"] and (used := names_in(body) & variables.keys()):
        raise LiteralPlace(min(used))

    def variable(match: re.Match[str]) -> str:
        return _FORMS['"'] % variables[match["name"]] if match["name"] in variables else match[0]

    return re.sub(_NAME, variable, body), closing.end()
