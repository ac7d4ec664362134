"""Reads and writes records as JSON. A `version` field tells a newer format from a damaged record.

Python's own json does the text, since msgspec refuses the surrogates that stand for bytes that are not UTF-8.
"""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from slurmtui.base.files import atomic_write

Record = TypeVar("Record")


class NewerVersion(ValueError):
    """A later release wrote the record."""


def from_json(text: bytes | str, kind: type[Record], version: int | None = None) -> Record:
    """Returns the record. Raises NewerVersion for one above `version`, and ValueError for a damaged one."""
    try:
        fields = json.loads(text)
        # Before the other fields are checked, since a newer format may have others.
        found = fields.get("version") if isinstance(fields, dict) else None
        if version is not None and isinstance(found, int) and found > version:
            raise NewerVersion("a newer slurmtui wrote it")
        return msgspec.convert(fields, kind)
    except (TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(str(error)) from None


def to_json(record: object) -> str:
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":"))


def write_json(path: Path, record: object) -> None:
    """Writes the record atomically, as a private file. Raises OSError."""
    with atomic_write(path) as file:
        file.write(to_json(record).encode())
