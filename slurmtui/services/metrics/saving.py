"""Saves a table of metrics on this machine."""

import os
from collections.abc import Iterable
from pathlib import Path

from slurmtui.base.files import atomic_write
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.metrics_tables import Row, csv_lines


class AlreadyThere(ActionFailed):
    """Replacing the file takes the person's word."""


def save_table(rows: Iterable[Row], typed: str, *, overwrite: bool) -> Path:
    """The file gets its name only when it is whole. This blocks, so call it in a thread."""
    if not typed.strip() or "\0" in typed:
        raise UsageError("No file was named", hint="Give a path, such as results.csv.")
    try:
        path = Path(os.path.realpath(os.path.expanduser(typed)))
    except OSError:
        raise ActionFailed(
            f"Cannot write {typed}", "The current folder no longer exists.", "Give the whole path."
        ) from None
    try:
        if typed.endswith("/") or (path.exists() and not path.is_file()):
            raise UsageError(f"{path} is not a regular file", hint="Name a file, such as results.csv.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, mode=0o666, overwrite=overwrite) as file:
            file.writelines(line.encode() for line in csv_lines(rows))
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_file():
            raise AlreadyThere(
                f"{path} already exists", hint="Name another file, or add --overwrite."
            ) from None
        raise ActionFailed(f"Cannot write {path}", error.strerror or "", "Name another place.") from None
    return path
