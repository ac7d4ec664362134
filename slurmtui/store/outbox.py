"""Notices. Whoever sees an event first enters it, and each channel takes it once, in whichever process."""

import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from slurmtui.model.notice import Notice
from slurmtui.store.database import NOTICE_TABLES, Damaged, Database
from slurmtui.store.records import decode_nested, encode_nested

Result = TypeVar("Result")

OLDEST_NEWS = 7 * 86400
POOLS = "pools"
"""In place of a cluster, so that an app tells of a pool whichever clusters it shows."""

_KEPT_FOR = 30 * 86400
# One that is longer came from a wrong clock.
_LONGEST_PAUSE = 3700
_ANY_CLUSTER = ""
_MOST_KEYS = 900

Addressed = tuple[str, Notice]
"""With the identity of its cluster."""


class Entry(NamedTuple):
    cluster: str
    key: str | None
    notice: Notice


class Taken(NamedTuple):
    notices: list[Addressed]
    pause: float = 0
    """There are some, but the channel must rest for so many seconds."""


class Outbox:
    """Clusters go by their identity. What the store cannot take is kept for this run alone."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._spare: sqlite3.Connection | None = None

    async def begin(self, cluster: str, channels: Collection[str], now: float) -> float:
        """Returns the moment after which an event is news. A new cluster or channel starts here."""

        def write(opened: sqlite3.Connection) -> float:
            last = opened.execute("SELECT coalesce(max(number), 0) FROM notices").fetchone()[0]
            marks = [(cluster, "since", now), *((cluster, f"taken by {each}", last) for each in channels)]
            opened.executemany("INSERT OR IGNORE INTO notice_marks VALUES (?, ?, ?)", marks)
            return _mark(opened, cluster, "since")

        return max(min(await self._database.write(write) or now, now), now - OLDEST_NEWS)

    async def move_on(self, cluster: str, since: float) -> None:
        """All before `since` has been entered, so the next run need not look at it."""

        def write(opened: sqlite3.Connection) -> None:
            _set_mark(opened, cluster, "since", max(since, _mark(opened, cluster, "since")))
            # An array can run for longer than any time that could be chosen here.
            query = "DELETE FROM notices WHERE time < ? AND (key IS NULL OR event IN ('end', 'fail'))"
            opened.execute(query, (time.time() - _KEPT_FOR,))

        await self._database.write(write)

    async def known(self, cluster: str, keys: Sequence[str]) -> set[str]:
        def read(opened: sqlite3.Connection) -> set[str]:
            found: set[str] = set()
            for start in range(0, len(keys), _MOST_KEYS):
                some = keys[start : start + _MOST_KEYS]
                query = f"SELECT key FROM notices WHERE cluster = ? AND key IN ({','.join('?' * len(some))})"
                found.update(key.decode() for (key,) in opened.execute(query, (cluster, *some)))
            return found

        return (await self._database.read(read) if keys else None) or set()

    async def add(self, entries: Sequence[Entry]) -> None:
        """One whose key is there already is left out."""
        if entries:
            await self._write(lambda opened: _insert(opened, [(*each, None) for each in entries]))

    async def add_for(self, channel: str, notices: Sequence[Addressed], pause: float = 0) -> None:
        """For one channel alone, such as what it took and could not deliver."""

        def write(opened: sqlite3.Connection) -> bool:
            _set_mark(opened, _ANY_CLUSTER, f"{channel} rests until", time.time() + pause)
            return _insert(opened, [(cluster, None, notice, channel) for cluster, notice in notices])

        await self._write(write)

    async def take(
        self,
        channel: str,
        clusters: Sequence[str],
        events: Collection[str],
        most_singly: int | None,
        spacing: float,
    ) -> Taken:
        """The oldest that the channel has not had, or all if there are more than `most_singly`."""

        def write(opened: sqlite3.Connection) -> Taken:
            now = time.time()
            # The plus keeps SQLite off the index of keys, by which it would read every notice.
            query = f"""SELECT number, record FROM notices WHERE number > ? AND +cluster = ? AND time > ?
                AND coalesce(only_for, ?) = ? AND event IN ({",".join("?" * len(events))})
                ORDER BY number LIMIT {1 if most_singly is None else -1}"""
            last = opened.execute("SELECT coalesce(max(number), 0) FROM notices").fetchone()[0]
            rows = []
            for cluster in clusters:
                taken = int(_mark(opened, cluster, f"taken by {channel}"))
                values = (taken, cluster, now - OLDEST_NEWS, channel, channel, *events)
                found = [(number, cluster, record) for number, record in opened.execute(query, values)]
                rows += found
                if not found and taken != last:
                    _set_mark(opened, cluster, f"taken by {channel}", last)
            pause = _mark(opened, _ANY_CLUSTER, f"{channel} rests until") - now
            if not rows or 0 < pause < _LONGEST_PAUSE:
                return Taken([], pause if rows else 0)
            rows = sorted(rows)[: 1 if most_singly is None or len(rows) <= most_singly else None]
            for cluster, number in {cluster: number for number, cluster, _ in rows}.items():
                _set_mark(opened, cluster, f"taken by {channel}", number)
            _set_mark(opened, _ANY_CLUSTER, f"{channel} rests until", now + spacing)
            return Taken([(cluster, decode_nested(record, Notice)) for _, cluster, record in rows])

        stored = await self._database.write(write) or Taken([])
        return write(self._spare) if self._spare and not any(stored) else stored

    async def _write(self, work: Callable[[sqlite3.Connection], bool]) -> None:
        if await self._database.write(work):
            return
        if self._spare is None:
            self._spare = sqlite3.connect(":memory:", isolation_level=None)
            self._spare.executescript(NOTICE_TABLES)
            self._spare.text_factory = bytes
        work(self._spare)

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.close()


def _insert(opened: sqlite3.Connection, rows: Sequence[tuple[str, str | None, Notice, str | None]]) -> bool:
    opened.executemany(
        "INSERT OR IGNORE INTO notices VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        [
            (cluster, key, only_for, notice.event, notice.time, encode_nested(notice))
            for cluster, key, notice, only_for in rows
        ],
    )
    return True


def _mark(opened: sqlite3.Connection, cluster: str, name: str) -> float:
    query = "SELECT value FROM notice_marks WHERE cluster = ? AND name = ?"
    (value,) = opened.execute(query, (cluster, name)).fetchone() or (0.0,)
    if not isinstance(value, float):
        raise Damaged("a mark is not a number")
    return value


def _set_mark(opened: sqlite3.Connection, cluster: str, name: str, value: float) -> None:
    opened.execute("REPLACE INTO notice_marks VALUES (?, ?, ?)", (cluster, name, value))
