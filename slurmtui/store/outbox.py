"""Notices. Whoever sees an event first enters it, and each channel sends it, in whichever process."""

import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, TypeVar

from slurmtui.base.versioned_json import to_json
from slurmtui.model.notification import Notification
from slurmtui.store.claims import Claims
from slurmtui.store.database import NOTICE_TABLES, Damaged, Database
from slurmtui.store.records import decode_nested

Result = TypeVar("Result")

OLDEST_NEWS = 7 * 86400
POOLS = "pools"
"""In place of a cluster, so that an app tells of a pool whichever clusters it shows."""

_KEPT_FOR = 30 * 86400
# One that is longer came from a wrong clock.
_LONGEST_PAUSE = 3700
_ANY_CLUSTER = ""
_MOST_KEYS = 900


class OutboxEntry(NamedTuple):
    cluster: str
    key: str | None
    notification: Notification


class Pending(NamedTuple):
    """What a channel is to send next, the oldest first."""

    notifications: Sequence[Notification] = ()
    pause: float = 0
    """There are some, but the channel must rest for so many seconds."""
    rows: Sequence[tuple[int, str]] = ()
    """Each one's number and cluster."""
    generation: int | None = None
    """Of the store that they are in, or None for what it could not take."""


class Outbox:
    """Clusters go by their identity. What the store cannot take is kept for this run alone."""

    def __init__(self, database: Database, claims: Claims) -> None:
        self._database = database
        self._claims = claims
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

    async def add(self, entries: Sequence[OutboxEntry]) -> None:
        """One whose key is there already is left out."""
        if entries:
            await self._write(lambda opened: _insert(opened, entries))

    def turn(self, channel: str) -> AbstractAsyncContextManager[None]:
        """Keeps other processes from sending the same. Hold it from `pending` to `settle`."""
        return self._claims.holding(f"notify by {channel}")

    async def pending(
        self,
        channel: str,
        clusters: Sequence[str],
        events: Collection[str],
        most_singly: int | None,
        spacing: float,
    ) -> Pending:
        """The oldest that the channel has not had, or all if there are more than `most_singly`."""

        def write(opened: sqlite3.Connection) -> Pending:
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
                return Pending(pause=pause if rows else 0)
            rows = sorted(rows)[: 1 if most_singly is None or len(rows) <= most_singly else None]
            # Being a write, this also keeps a store that cannot record a notice as sent from giving it out.
            _set_mark(opened, _ANY_CLUSTER, f"{channel} rests until", now + spacing)
            return Pending(
                [decode_nested(record, Notification) for _, _, record in rows],
                rows=[(number, cluster) for number, cluster, _ in rows],
                generation=None if opened is self._spare else self._database.generation,
            )

        stored = await self._database.write(write) or Pending()
        return write(self._spare) if self._spare and not (stored.notifications or stored.pause) else stored

    async def settle(self, channel: str, pending: Pending, count: int, pause: float = 0) -> None:
        """The channel is done with the first `count`, and rests for `pause` seconds."""

        def write(opened: sqlite3.Connection) -> None:
            # In a file that has replaced theirs, the numbers mean other notices.
            if pending.generation in (None, self._database.generation):
                for cluster, number in {cluster: number for number, cluster in pending.rows[:count]}.items():
                    _set_mark(opened, cluster, f"taken by {channel}", number)
            if pause:
                _set_mark(opened, _ANY_CLUSTER, f"{channel} rests until", time.time() + pause)

        if pending.generation is not None:
            await self._database.write(write)
        elif self._spare:
            write(self._spare)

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


def _insert(opened: sqlite3.Connection, entries: Sequence[OutboxEntry]) -> bool:
    opened.executemany(
        "INSERT OR IGNORE INTO notices VALUES (NULL, ?, ?, NULL, ?, ?, ?)",
        [
            (cluster, key, notification.event, notification.time, to_json(notification))
            for cluster, key, notification in entries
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
