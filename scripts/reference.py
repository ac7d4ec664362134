"""Writes the reference of commands, keys and config from the code. `make docs` runs it.

Only what lies between a page's two markers is replaced. A key of a TOML file is described by the docstring
under its field, which is read from the source here and so costs the program nothing.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal, NamedTuple, get_args, get_origin

import click
from msgspec import NODEFAULT, Struct
from msgspec.structs import fields

from slurmtui.cli.main import SECTIONS, slurmtui
from slurmtui.config.job_file import _JobFile
from slurmtui.config.job_sweep import WrittenSweep, _Source
from slurmtui.config.keys import ACTIONS, Scope
from slurmtui.config.pool_file import _PoolFile
from slurmtui.config.schema import ClusterConfig, Config
from slurmtui.schedulers.registry import SCHEDULERS

DOCS = Path(__file__).parents[1] / "docs"
START = "<!-- `make docs` writes what follows from the code. -->"
END = "<!-- End of what `make docs` writes. -->"

# The head of commands.md explains these once.
COMMON_OPTIONS = {"--cluster", "--json", "--yes"}
OPTION = r"--?[a-z][\w=:-]*(?<!:)"
NOT_KEYS = {(ClusterConfig, "scheduler_configs")}
# The head of config.md explains this once.
COMMON_KEY = "version"
# What the loaders accept for the fields whose declared type is wider.
CHECKED_AS = {
    (ClusterConfig, "scheduler"): Literal[tuple(SCHEDULERS)],
    (WrittenSweep, "parameters"): dict[str, _Source],
}


class Undescribed(Exception):
    """A command, option, action or key has no description."""


def described(what: str, text: str | None) -> str:
    """Returns the description on one line. Raises Undescribed if there is none."""
    if not (text and text.strip()):
        raise Undescribed(f"{what} has no description. Write one in the code, and run `make docs`.")
    return " ".join(text.split())


def columns(rows: list[tuple[str, ...]]) -> str:
    """Returns a block of text with the rows' cells aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(["```text", *lines, "```"])


def commands() -> Iterator[str]:
    yield from command_blocks("slurmtui", slurmtui)
    for title, entries in SECTIONS.items():
        yield f"## {title}"
        for name in re.findall(r"\.(\S+)", entries):
            yield from command_blocks(name, slurmtui.get_command(None, name))


def command_blocks(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command, info_name=name)
    options = [param for param in command.params if isinstance(param, click.Option) and not param.hidden]
    usage = " ".join([name, *command.collect_usage_pieces(context)]).replace(" [OPTIONS]", "")
    usage += "".join(f" [{flag}]" for flag in ("--json", "--yes") if any(flag in o.opts for o in options))
    # Click keeps the lines of a paragraph that starts with \b as they are.
    text, _, example = inspect.cleandoc(command.help or "").partition("\b\n")
    paragraphs = [described(f"The command {name}", part) for part in text.strip().split("\n\n")]
    yield f"**`{usage}`**: " + markdown("\n".join(paragraphs))
    if example:
        yield f"```text\n{dedent(example)}\n```"
    items = []
    for option in options:
        described(f"The option {option.opts[-1]} of {name}", option.help)
        if COMMON_OPTIONS.isdisjoint(option.opts) and (record := option.get_help_record(context)):
            text = re.sub(r"  \[x[<>=].*\]$", "", record[1])
            items.append(f"- `{record[0]}`: {markdown(' '.join(text.split()))}")
    if items:
        yield "\n".join(items)


def markdown(text: str) -> str:
    """Returns plain help text with its options as code, and with nothing else taken for markup."""
    return re.sub(rf"(?<![\w`-])((?:-- )?{OPTION}(?: {OPTION})*)", r"`\1`", re.sub(r"([*<])", r"\\\1", text))


def keys() -> Iterator[str]:
    for scope in Scope:
        yield f"## {scope.value}"
        rows = [
            (action.keys, described(f"The action {name}", action.help), name)
            for name, action in ACTIONS.items()
            if action.scope is scope
        ]
        yield columns(rows)


class Key(NamedTuple):
    """A key of a TOML file."""

    name: str
    type: Any
    default: str
    help: str

    @property
    def struct(self) -> type[Struct] | None:
        """The schema of its table, if it is one."""
        kinds = (kind for kind in nested_types(self.type) if isinstance(kind, type))
        return next((kind for kind in kinds if issubclass(kind, Struct)), None)

    @property
    def path(self) -> str:
        return f"{self.name}.NAME" if self.struct and get_origin(self.type) is dict else self.name


def nested_types(kind: Any) -> Iterator[Any]:
    yield kind
    for argument in get_args(kind):
        yield from nested_types(argument)


def keys_of(struct: type[Struct]) -> Iterator[Key]:
    """Returns the keys that a struct itself declares."""
    body = ast.parse(inspect.getsource(struct)).body[0].body
    docstrings = {
        node.target.id: after.value.value if isinstance(after, ast.Expr) else None
        for node, after in pairwise([*body, None])
        if isinstance(node, ast.AnnAssign)
    }
    for field in fields(struct):
        if field.name in docstrings and (struct, field.name) not in NOT_KEYS:
            text = described(f"The key {struct.__name__}.{field.name}", docstrings[field.name])
            default = field.default if field.default_factory is NODEFAULT else field.default_factory()
            kind = CHECKED_AS.get((struct, field.name), field.type)
            yield Key(field.name, kind, shown_default(default), text + unnamed_choices(kind, text))


def shown_default(value: object) -> str:
    if value is NODEFAULT:
        return " (required)"
    return "" if value in (None, [], {}) or isinstance(value, Struct) else f" (default `{json.dumps(value)}`)"


def unnamed_choices(kind: Any, text: str) -> str:
    """Returns a sentence with the values that a key allows, unless its description has them all."""
    literals = (inner for inner in nested_types(kind) if get_origin(inner) is Literal)
    choices = [f"`{value}`" for literal in literals for value in get_args(literal)]
    return "" if all(choice in text for choice in choices) else f" The choices are {', '.join(choices)}."


def key_list(keys: Iterable[Key]) -> str:
    """Returns a list of keys. Those of inner tables follow with dotted names, once for each schema."""
    seen = set()

    def items(keys: Iterable[Key], prefix: str) -> Iterator[str]:
        for key in keys:
            yield f"- `{prefix}{key.path}`{key.default}: {key.help}"
            if key.struct and key.struct not in seen:
                seen.add(key.struct)
                yield from items(keys_of(key.struct), f"{prefix}{key.path}.")

    return "\n".join(items(keys, ""))


def scheduler_job_keys(section: str) -> Iterator[Key]:
    for scheduler, declared in SCHEDULERS.items():
        for path, key in declared.job_keys.items():
            if path.startswith(f"{section}."):
                text = f"Only on `{scheduler}`.  {described(f'The key {path} of {scheduler}', key.help)}"
                yield Key(path.partition(".")[2], key.type, "", text)


def file_blocks(title: str, struct: type[Struct]) -> Iterator[str]:
    yield f"## {title}"
    keys = [key for key in keys_of(struct) if key.name != COMMON_KEY]
    yield key_list(key for key in keys if not key.struct)
    for key in keys:
        if key.struct:
            yield f"### `[{key.path}]`"
            yield key.help
            yield key_list([*keys_of(key.struct), *scheduler_job_keys(key.name)])
        if key.struct is ClusterConfig:
            for scheduler, declared in SCHEDULERS.items():
                if own := list(keys_of(declared)):
                    yield f'With `scheduler = "{scheduler}"`:'
                    yield key_list(own)


def config() -> Iterator[str]:
    yield from file_blocks("The config file", Config)
    yield from file_blocks("Job files", _JobFile)
    yield from file_blocks("Pool files", _PoolFile)


PAGES = {"commands.md": commands, "keys.md": keys, "config.md": config}


def up_to_date(name: str) -> str:
    """Returns the page as it should be."""
    head, _, rest = (DOCS / name).read_text().partition(START)
    _, end, tail = rest.partition(END)
    if not end:
        raise SystemExit(f"docs/{name} has lost one of its markers. Restore {START} and {END}.")
    return "\n\n".join([head + START, *PAGES[name](), END + tail])


if __name__ == "__main__":
    try:
        for name in PAGES:
            (DOCS / name).write_text(up_to_date(name))
    except Undescribed as error:
        raise SystemExit(str(error)) from None
