"""Brings the state folder up to today's formats. Every change of a stored format is one step here.

A step tells from the files themselves whether it is due, writes the new before it removes the old, and does
each in one transaction or rename. So after a kill it simply runs again. Steps run under the folder's lock,
so of two processes that start at once the second finds nothing left to do. `is_due` needs it too: SQLite,
reading a damaged file that is just being set aside, would delete the journal of the new one.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from slurmtui.store.database import HISTORY, connect, exclusive_lock, means_damage
from slurmtui.store.transfers import FOLDER


class Migration(NamedTuple):
    """One step: a test of whether a state folder needs it, and the change itself."""

    is_due: Callable[[Path], bool]
    apply: Callable[[Path], None]


def migrate(folder: Path) -> str | None:
    """Runs the steps that are due, and returns why one failed, if any. That leaves the old files intact."""
    failure = None
    for step in _STEPS if os.path.isdir(folder) else ():
        try:
            with exclusive_lock(folder):
                if step.is_due(folder):
                    step.apply(folder)
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            failure = failure or (error.strerror if isinstance(error, OSError) else None) or str(error)
    return failure


def _query_history(folder: Path, query: str) -> object:
    """Returns the query's one value, or None where there is no history that a migration could use."""
    if not (path := folder / HISTORY.file_name).exists():
        return None
    try:
        with closing(sqlite3.connect(path)) as history:
            version = history.execute("PRAGMA user_version").fetchone()[0]
            return history.execute(query).fetchone()[0] if 0 < version <= HISTORY.version else None
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if means_damage(error):
            return None
        raise


def _add_clock_column(folder: Path) -> None:
    """Migrates history from version 1 to 2, which an earlier slurmtui leaves alone and adds no runs to."""
    with closing(connect(folder / HISTORY.file_name, HISTORY)) as history:
        history.executescript(
            """BEGIN IMMEDIATE;
            ALTER TABLE clusters ADD COLUMN clock_ahead REAL NOT NULL DEFAULT 0;
            PRAGMA user_version = 2;
            COMMIT;"""
        )


def _has_runs_in_history(folder: Path) -> bool:
    return bool(_query_history(folder, "SELECT count(*) FROM sqlite_master WHERE name = 'runs'"))


def _saved_pulls(folder: Path) -> list[Path]:
    found = []
    for path in sorted((folder / FOLDER).glob("*.json")):
        with suppress(OSError):
            found += [path] if b'"harvest": {' in path.read_bytes() else []
    return found


def _move_runs(folder: Path) -> None:
    from slurmtui.store.migrations.runs_1 import move_runs

    move_runs(folder, _has_runs_in_history(folder), _saved_pulls(folder))


_STEPS = (
    Migration(lambda folder: _query_history(folder, "PRAGMA user_version") == 1, _add_clock_column),
    Migration(lambda folder: _has_runs_in_history(folder) or bool(_saved_pulls(folder)), _move_runs),
)
