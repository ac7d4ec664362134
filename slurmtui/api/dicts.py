"""Turns Python's values into those of a TOML file, and errors about such a file into errors about a dict."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from slurmtui.config.toml_file import WrongKey, wrong_key
from slurmtui.model.spec import MAX_TASKS

_MAX_DEPTH = 10
_IN_PYTHON = (
    (r"Write a table: .*", "Give a dict."),
    (r"under a \[(\S+)\] heading", r"in the dict at \1"),
    (r" A key belongs to the \[heading\] above it\.", ""),
    (r"under \[([a-z_.]+)\]", r"in the dict at \1"),
    (r"\[([a-z_]+)\]", r'"\1"'),
    (r"= true\b", "= True"),
    (r"= false\b", "= False"),
    (r"([\w-]+) = ", r'"\1": '),
    (r"\{ (.*?) \}", r"{\1}"),
    (r"job files", "submits"),
)


def plain(value: Any) -> object:
    """Returns a number of any library as a bool, int or float, and anything else as it is."""
    # numpy's bool, an array of no dimensions, or such a tensor.
    if not isinstance(value, Real | str) and getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    match value:
        case bool():
            return value
        case Integral():
            return int(value)
        case Real() | Decimal():
            # By its text, a float32 of 0.1 stays 0.1 and does not become 0.10000000149.
            with suppress(ValueError):
                return float(str(value))
            return float(value)
    return value


def as_list(value: Any) -> list[object] | None:
    """Returns the items of a sequence or of any library's array, or None for anything else or too many."""
    is_an_array = hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0
    if isinstance(value, str | bytes | bytearray) or not (is_an_array or isinstance(value, Sequence)):
        return None
    items = list(islice(value, MAX_TASKS + 1))
    return items if len(items) <= MAX_TASKS else None


def as_toml(path: Path, key: str, value: object, decimal: Callable[[float], object], depth: int = 0) -> Any:
    """Returns the value as a TOML file would hold it, or raises if none could.

    None is refused, since a missing `host` would mean this machine.
    """
    match value := plain(value):
        case _ if depth > _MAX_DEPTH:
            raise wrong_key(path, key, "is nested too deeply", "Check that it does not contain itself.")
        case int():
            return value
        case str():
            return str.__str__(value)
        case float():
            return decimal(value)
        case os.PathLike():
            return os.fsdecode(value)
        case Mapping() if all(isinstance(name, str) for name in value):
            return {
                str.__str__(name): as_toml(path, f"{key}.{name}".removeprefix("."), item, decimal, depth + 1)
                for name, item in value.items()
            }
        case _ if (items := as_list(value)) is not None:
            return [as_toml(path, key, item, decimal, depth + 1) for item in items]
    hint = f"Give text, a number, a bool, a path, a list of up to {MAX_TASKS:,} or a dict with text keys."
    if value is None:
        hint = 'Give text, such as "None".' if key.startswith("sweep.") else "Leave the key out instead."
    raise wrong_key(path, key or "a key", f"{repr(value)[:80]} is the wrong kind of value", hint)


@contextmanager
def errors_about_dicts() -> Iterator[None]:
    """Rewords a WrongKey from the block, so that it shows Python where it would show TOML."""
    try:
        yield
    except WrongKey as error:
        # The rest of a problem may quote the user.
        problem = re.sub(r"^needs \[(\w+)\]$", r'needs "\1"', re.sub("^a table ", "a dict ", error.problem))
        error.title = error.title.removesuffix(error.problem) + problem
        error.problem, error.args = problem, (error.title,)
        for toml, python in _IN_PYTHON:
            error.hint = re.sub(toml, python, error.hint)
        raise
