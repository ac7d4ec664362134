"""Printing for commands: data to stdout, all else to stderr. Remote text is made printable here."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import click

from slurmtui.base.text import printable, printable_lines
from slurmtui.base.units import format_time
from slurmtui.errors import SlurmtuiError


def print_data(line: str) -> None:
    click.echo(printable(line))


def print_path(path: Path) -> None:
    """Prints a path. A pipe gets its exact bytes, since a script may go on to use it."""
    click.echo(printable(str(path)) if sys.stdout.isatty() else bytes(path))


def print_bytes(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        click.echo("  ".join(padded).rstrip())


def warn(text: str) -> None:
    click.echo(printable_lines(text), err=True)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        warn(f"note: {note}")


def log(text: str) -> None:
    """Prints a timestamped line to stderr. A full disk or closed pipe must not stop an unattended command."""
    stamp = f"{format_time(time.time())} "
    with suppress(OSError):
        warn(stamp + text.replace("\n", "\n" + " " * len(stamp)))


def print_error(error: SlurmtuiError) -> None:
    click.echo(click.style("error: ", fg="red", bold=True) + printable(error.title), err=True)
    for part in (error.detail, error.hint):
        if part:
            warn("\n".join(f"  {line}" for line in part.strip().split("\n")))


def show_progress(line: str) -> None:
    """Shows one line on a terminal, which the next call replaces. An empty one clears it."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{line}", err=True, nl=False)
