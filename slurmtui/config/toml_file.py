"""Reads a TOML file leniently, and checks it against a schema with errors that a user can act on."""

import re
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from slurmtui.base.text import closest, decode_file, suggest
from slurmtui.errors import UsageError

Schema = TypeVar("Schema")

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32
# An unclosed string matches too, so that no stretch is read twice.
_TEXT_OR_COMMENT = re.compile(
    r'"{3}(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'{3}(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_DEEP_KEY = re.compile(rf"(?:\.[^.,=\n]*+){{{MAX_DEPTH}}}")
_WHOLE_NUMBER = re.compile(r"\s*[0-9]{1,15}\s*")

_PLAIN_TYPES: dict[type[inspect.Type], type] = {
    inspect.StrType: str,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.BoolType: bool,
    inspect.ListType: list,
}


class WrongKey(UsageError):
    """A key in a TOML file is unknown, missing or has a wrong value."""

    key = problem = ""


def wrong_key(path: Path, key: str, problem: str, hint: str) -> WrongKey:
    error = WrongKey(f"{path}: {key}: {problem}", hint=hint)
    error.key, error.problem = key, problem
    return error


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}", hint="Check the path.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of 4 MiB", hint="Check that this is the right file.")
    try:
        text = decode_file(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8", hint="Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_table(path: Path, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    text = read_text(path)
    # tomllib's memory grows with the square of a key's parts.
    if _DEEP_KEY.search(_TEXT_OR_COMMENT.sub("", text)):
        raise _too_deep(path)
    try:
        table = tomllib.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        position = re.search(r"at line ([0-9]+)", str(error))
        line = text.split("\n")[int(position[1]) - 1] if position else text.rstrip().rpartition("\n")[2]
        hint = 'Write each setting once, as key = "text", key = 12 or key = true, in straight quotes.'
        raise UsageError(f"{path} is not valid TOML: {error}", line.strip()[:200], hint) from None
    level: list[Any] = [table]
    for _ in range(MAX_DEPTH + 1):
        holders = (holder for holder in level if isinstance(holder, dict | list))
        level = [
            value for holder in holders for value in (holder.values() if isinstance(holder, dict) else holder)
        ]
    if level:
        raise _too_deep(path)
    return table


def _too_deep(path: Path) -> UsageError:
    return UsageError(
        f"{path} has a key or a value that is nested more than {MAX_DEPTH} levels deep",
        hint="Each dot in a key is a level. Put text that has dots in quotes.",
    )


def refuse_newer(path: Path, table: dict[str, Any], known: int) -> None:
    """Raises WrongKey if `version` is above `known`. Call it first: a newer format may have other keys."""
    for key, value in table.items():
        # As leniently as `to_schema` would go on to take it.
        if key.lower() == "version" and _WHOLE_NUMBER.fullmatch(str(value)) and int(value) > known:
            raise wrong_key(path, "version", f"{int(value)} is newer than this program", "Upgrade slurmtui.")


def to_schema(path: Path, table: dict[str, Any], schema: type[Schema], key: str = "") -> Schema:
    """Returns the table as a `schema`. Key names may be in any case, and have dashes for underscores."""
    return msgspec.convert(spelled_as(path, table, schema, key), schema)


def spelled_as(path: Path, table: dict[str, Any], schema: type, key: str = "") -> dict[str, Any]:
    """Returns the table, checked against the schema and with its key names as the schema spells them."""
    checked: dict[str, Any] = _checked(path, key, table, inspect.type_info(schema))
    return checked


def _checked(path: Path, key: str, value: Any, kind: inspect.Type) -> Any:
    """Returns the value as the schema wants it. msgspec's own errors name neither a dict's key nor a fix."""
    match kind, value:
        case inspect.UnionType(types=options), _:
            return _checked(path, key, value, _member_for(value, options))
        case inspect.StructType(), dict():
            return _checked_table(path, key, value, kind)
        case inspect.DictType(value_type=item), dict():
            return {name: _checked(path, f"{key}.{name}", value[name], item) for name in value}
        case inspect.ListType(item_type=item), list():
            return [_checked(path, key, element, item) for element in value]
        case inspect.LiteralType(values=choices), _:
            if str(value).strip().lower() in choices:
                return str(value).strip().lower()
            raise wrong_key(path, key, f"{value!r} is not known", suggest(str(value), map(str, choices)))
        case inspect.IntType() | inspect.FloatType(), str() if _WHOLE_NUMBER.fullmatch(value):
            return _checked(path, key, int(value), kind)
        case (inspect.IntType(), int()) | (inspect.FloatType(), int() | float()) if type(value) is not bool:
            assert isinstance(kind, inspect.IntType | inspect.FloatType)
            if (kind.ge is None or value >= kind.ge) and (kind.le is None or value <= kind.le):
                return value
            raise wrong_key(path, key, f"{value} is out of range", f"Give {kind.ge:,} to {kind.le:,}.")
        case inspect.StrType(), str() if "\0" in value:
            raise wrong_key(path, key, "contains a NUL character", "Remove it.")
        case (inspect.StrType(), str()) | (inspect.BoolType(), bool()) | (inspect.AnyType(), _):
            return value
    shown = "a table" if isinstance(value, dict) else repr(value)[:80]
    raise wrong_key(path, key, f"{shown} is the wrong kind of value", _how_to_write(key, kind))


def _member_for(value: Any, union: Sequence[inspect.Type]) -> inspect.Type:
    """Returns the member of a union that has the value's type, or else its first. TOML has no None."""
    members = [member for member in union if not isinstance(member, inspect.NoneType)]
    return next((member for member in members if type(value) is _PLAIN_TYPES.get(type(member))), members[0])


def _checked_table(path: Path, key: str, table: dict[str, Any], kind: inspect.StructType) -> dict[str, Any]:
    fields = {field.name: field for field in kind.fields}
    prefix = f"{key}." if key else ""
    checked: dict[str, Any] = {}
    for written, value in table.items():
        name = written.lower().replace("-", "_")
        if name not in fields:
            raise wrong_key(path, prefix + written, "unknown key", _where_it_belongs(name, kind))
        if name in checked:
            raise wrong_key(path, prefix + written, "given twice", "Keep one of them.")
        checked[name] = _checked(path, prefix + name, value, fields[name].type)
    for name, field in fields.items():
        if field.required and name not in checked:
            raise wrong_key(path, prefix + name, "missing", _how_to_write(prefix + name, field.type))
    return checked


def _where_it_belongs(name: str, kind: inspect.StructType) -> str:
    names = [field.name for field in kind.fields]
    for field in kind.fields:
        inner, heading = field.type, field.name
        if isinstance(inner, inspect.UnionType):
            inner = inner.types[0]
        if isinstance(inner, inspect.DictType):
            inner, heading = inner.value_type, f"{heading}.NAME"
        if isinstance(inner, inspect.StructType) and any(known.name == name for known in inner.fields):
            return f"It belongs under a [{heading}] heading."
    if closest(name, names):
        return suggest(name, names)
    return f"The keys here are: {', '.join(names)}. A key belongs to the [heading] above it."


def _how_to_write(key: str, kind: inspect.Type) -> str:
    name = key.rpartition(".")[2]
    match kind:
        case inspect.StrType():
            return f'Write text in quotes: {name} = "..."'
        case inspect.BoolType():
            return f"Write {name} = true or {name} = false, with no quotes."
        case inspect.IntType():
            return f"Write a whole number: {name} = 2"
        case inspect.FloatType():
            return f"Write a number: {name} = 120"
        case inspect.ListType():
            return f"Write a list: {name} = [..., ...]"
    return f"Write a table: a [{key}] heading, with its keys on the lines below."
