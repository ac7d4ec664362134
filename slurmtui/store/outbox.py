"""The notification outbox. The first process to see an event adds it, and each channel sends it once."""

import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, TypeVar

from slurmtui.base.versioned_json import to_json
from slurmtui.model.notification import Notification
from slurmtui.store.claims import Claims
from slurmtui.store.database import NOTIFICATION_TABLES, Damaged, Database
from slurmtui.store.records import decode_nested

Result = TypeVar("Result")

_MAX_EVENT_AGE = 7 * 86400
POOLS = "pools"
"""The stand-in for a cluster in a pool's notifications, so that every app shows them."""

_RETENTION = 30 * 86400
# A longer pause came from a wrong clock.
_LONGEST_PAUSE = 3700
_ANY_CLUSTER = ""
_MAX_SQL_VALUES = 900


class OutboxEntry(NamedTuple):
    """A notification to add. `key` identifies its event, so that it is added only once."""

    cluster: str
    key: str | None
    notification: Notification


class Pending(NamedTuple):
    """What a channel is to send next, the oldest first."""

    notifications: Sequence[Notification] = ()
    pause: float = 0
    """The seconds that the channel must wait first, if there is something to send."""
    rows: Sequence[tuple[int, str]] = ()
    """Each one's number and cluster."""
    generation: int | None = None
    """The generation of the database that they are in, or None if they are in the in-memory fallback."""


class Outbox:
    """The queue of notifications, by cluster identity. What cannot be stored is held in memory instead."""

    def __init__(self, database: Database, claims: Claims) -> None:
        self._database = database
        self._claims = claims
        self._fallback: sqlite3.Connection | None = None

    async def begin(self, cluster: str, channels: Collection[str], now: float) -> float:
        """Returns the time after which events are notified. A new cluster or channel starts from now."""

        def write(connection: sqlite3.Connection) -> float:
            last = connection.execute("SELECT coalesce(max(number), 0) FROM notices").fetchone()[0]
            marks = [
                (cluster, "since", now),
                *((cluster, f"taken by {channel}", last) for channel in channels),
            ]
            connection.executemany("INSERT OR IGNORE INTO notice_marks VALUES (?, ?, ?)", marks)
            return _mark(connection, cluster, "since")

        return max(min(await self._database.write(write) or now, now), now - _MAX_EVENT_AGE)

    async def advance_since(self, cluster: str, since: float) -> None:
        """Records that all events before `since` have been added, so the next run need not look at them."""

        def write(connection: sqlite3.Connection) -> None:
            _set_mark(connection, cluster, "since", max(since, _mark(connection, cluster, "since")))
            # An array can run for longer than any time that could be chosen here.
            query = "DELETE FROM notices WHERE time < ? AND (key IS NULL OR event IN ('end', 'fail'))"
            connection.execute(query, (time.time() - _RETENTION,))

        await self._database.write(write)

    async def known(self, cluster: str, keys: Sequence[str]) -> set[str]:
        """Returns those of the keys that are in the outbox already."""

        def read(connection: sqlite3.Connection) -> set[str]:
            found: set[str] = set()
            for start in range(0, len(keys), _MAX_SQL_VALUES):
                batch = keys[start : start + _MAX_SQL_VALUES]
                query = f"SELECT key FROM notices WHERE cluster = ? AND key IN ({','.join('?' * len(batch))})"
                found.update(key.decode() for (key,) in connection.execute(query, (cluster, *batch)))
            return found

        return (await self._database.read(read) if keys else None) or set()

    async def add(self, entries: Sequence[OutboxEntry]) -> None:
        """Adds the entries, except those whose key is there already."""
        if entries:
            await self._write(lambda connection: _insert(connection, entries))

    def turn(self, channel: str) -> AbstractAsyncContextManager[None]:
        """Returns the channel's lock, so that no two processes send the same. Hold it until `settle`."""
        return self._claims.holding(f"notify by {channel}")

    async def pending(
        self,
        channel: str,
        clusters: Sequence[str],
        events: Collection[str],
        max_unbatched: int | None,
        spacing: float,
    ) -> Pending:
        """Returns the channel's oldest unsent notification, or all if there are more than `max_unbatched`."""

        def write(connection: sqlite3.Connection) -> Pending:
            now = time.time()
            # The plus keeps SQLite off the index of keys, by which it would read every notification.
            query = f"""SELECT number, record FROM notices WHERE number > ? AND +cluster = ? AND time > ?
                AND coalesce(only_for, ?) = ? AND event IN ({",".join("?" * len(events))})
                ORDER BY number LIMIT {1 if max_unbatched is None else -1}"""
            last = connection.execute("SELECT coalesce(max(number), 0) FROM notices").fetchone()[0]
            rows = []
            for cluster in clusters:
                taken = int(_mark(connection, cluster, f"taken by {channel}"))
                values = (taken, cluster, now - _MAX_EVENT_AGE, channel, channel, *events)
                found = [(number, cluster, record) for number, record in connection.execute(query, values)]
                rows += found
                if not found and taken != last:
                    _set_mark(connection, cluster, f"taken by {channel}", last)
            pause = _mark(connection, _ANY_CLUSTER, f"{channel} rests until") - now
            if not rows or 0 < pause < _LONGEST_PAUSE:
                return Pending(pause=pause if rows else 0)
            rows = sorted(rows)[: 1 if max_unbatched is None or len(rows) <= max_unbatched else None]
            # This write also fails where the store could not mark them as sent, so none is sent twice.
            _set_mark(connection, _ANY_CLUSTER, f"{channel} rests until", now + spacing)
            return Pending(
                [decode_nested(record, Notification) for _, _, record in rows],
                rows=[(number, cluster) for number, cluster, _ in rows],
                generation=None if connection is self._fallback else self._database.generation,
            )

        stored = await self._database.write(write) or Pending()
        return (
            write(self._fallback) if self._fallback and not (stored.notifications or stored.pause) else stored
        )

    async def mark_sent(self, channel: str, pending: Pending, count: int, pause: float = 0) -> None:
        """Marks the first `count` as done, and pauses the channel for `pause` seconds."""

        def write(connection: sqlite3.Connection) -> None:
            # In a file that has replaced theirs, the numbers mean other notifications.
            if pending.generation in (None, self._database.generation):
                for cluster, number in {cluster: number for number, cluster in pending.rows[:count]}.items():
                    _set_mark(connection, cluster, f"taken by {channel}", number)
            if pause:
                _set_mark(connection, _ANY_CLUSTER, f"{channel} rests until", time.time() + pause)

        if pending.generation is not None:
            await self._database.write(write)
        elif self._fallback:
            write(self._fallback)

    async def _write(self, work: Callable[[sqlite3.Connection], bool]) -> None:
        if await self._database.write(work):
            return
        if self._fallback is None:
            self._fallback = sqlite3.connect(":memory:", isolation_level=None)
            self._fallback.executescript(NOTIFICATION_TABLES)
            self._fallback.text_factory = bytes
        work(self._fallback)

    def close(self) -> None:
        fallback, self._fallback = self._fallback, None
        if fallback:
            fallback.close()


def _insert(connection: sqlite3.Connection, entries: Sequence[OutboxEntry]) -> bool:
    connection.executemany(
        "INSERT OR IGNORE INTO notices VALUES (NULL, ?, ?, NULL, ?, ?, ?)",
        [
            (cluster, key, notification.event, notification.time, to_json(notification))
            for cluster, key, notification in entries
        ],
    )
    return True


def _mark(connection: sqlite3.Connection, cluster: str, name: str) -> float:
    query = "SELECT value FROM notice_marks WHERE cluster = ? AND name = ?"
    (value,) = connection.execute(query, (cluster, name)).fetchone() or (0.0,)
    if not isinstance(value, float):
        raise Damaged("a mark is not a number")
    return value


def _set_mark(connection: sqlite3.Connection, cluster: str, name: str, value: float) -> None:
    connection.execute("REPLACE INTO notice_marks VALUES (?, ?, ?)", (cluster, name, value))
