"""Stores the user's notes on runs. They change, which a run does not, so they have a file of their own."""

import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct

from slurmtui.base.versioned_json import to_json
from slurmtui.model.job import Job
from slurmtui.store.database import Database, Format
from slurmtui.store.records import decode_nested

_TABLES = "CREATE TABLE notes (key TEXT PRIMARY KEY, record TEXT NOT NULL);"
NOTES = Format("notes.sqlite3", 1, _TABLES, "Notes", is_a_cache=False)


class Note(Struct, frozen=True, kw_only=True):
    """A note on a run, or on a job that was submitted elsewhere and so has none."""

    text: str
    """Empty for a run's note that was removed, so that another machine's copy does not bring it back."""
    written_at: float = 0
    run: str | None = None
    place: str = ""
    job: Job | None = None
    """Without `run`: the `ClusterAddress.place` of its cluster, and enough of the job to know it again."""


class NoteStore:
    """The stored notes, by key."""

    def __init__(self, folder: Path | None) -> None:
        self.database = Database(folder, NOTES)

    async def load(self) -> dict[str, Note] | None:
        """Returns every note, or None if there is no file or it cannot be read."""

        def read(connection: sqlite3.Connection) -> dict[str, Note]:
            rows = connection.execute("SELECT key, record FROM notes")
            return {key.decode(): decode_nested(record, Note) for key, record in rows}

        return await self.database.read(read)

    async def replace(self, old: Collection[str], new: Mapping[str, Note]) -> bool:
        """Removes and adds notes in one transaction, and returns whether that worked."""

        def write(connection: sqlite3.Connection) -> bool:
            connection.executemany("DELETE FROM notes WHERE key = ?", ((key,) for key in old))
            rows = ((key, to_json(note)) for key, note in new.items())
            connection.executemany("REPLACE INTO notes VALUES (?, ?)", rows)
            return True

        return bool(await self.database.write(write))
