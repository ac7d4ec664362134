"""Stores the runs, in a file apart from the job cache: no scheduler can be asked for them again."""

import asyncio
import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from slurmtui.base.versioned_json import to_json
from slurmtui.model.run import ArrayRecord, Part, PullState, Run, SubmitState, UploadedFile
from slurmtui.model.submission import Submission
from slurmtui.store.claims import Claims
from slurmtui.store.database import RUNS, Damaged, Database
from slurmtui.store.records import decode_nested

Result = TypeVar("Result")
Uploads = dict[str, UploadedFile]

# Before 3.32 SQLite takes 999 values in a statement.
_MAX_SQL_VALUES = 990
_MAX_CACHED_RUNS = 2000
_RECENT_UPLOADS = "100"

# The values of `parts.due`: the outcome of its submit is not known, or its results are to be pulled.
_DUE_SUBMIT_CHECK, _DUE_PULL = "settle", "pull"


class ClusterAddress(NamedTuple):
    """Where a cluster's config points: hashes with and without its `setup`."""

    identity: str
    place: str

    def may_have(self, part: Part) -> bool:
        """Whether the part may be here. `setup` can pick another cluster, so check its tag or time too."""
        return part.place == self.place or part.identity == self.identity


class RunStore:
    """The stored runs. What cannot be written is held in memory, and goes with the next write that works."""

    def __init__(self, folder: Path | None) -> None:
        self.database = Database(folder, RUNS)
        self.claims = Claims(folder)
        self._runs: dict[str, Run] = {}
        self._unsaved = _Rows()
        self._unreadable: set[bytes] = set()
        self._writing = asyncio.Lock()

    @property
    def notes(self) -> tuple[str, ...]:
        damaged = f"Some runs in {self.database.path} cannot be read, so their results are not pulled"
        return self.database.notes + ((damaged,) if self._unreadable else ())

    def is_saved(self, run: str) -> bool:
        """Whether all that this process knows of the run is on disk."""
        return run not in self._unsaved.runs and all(part.run != run for part in self._unsaved.parts.values())

    async def save(
        self,
        *records: Run | Part,
        submissions: Collection[Submission] = (),
        uploads: Mapping[str, Uploads] = {},
        arrays: Mapping[str, Sequence[ArrayRecord]] = {},
    ) -> bool:
        """Writes all in one transaction, and returns whether that worked.

        `uploads` are keyed by the run's tag, and `arrays` by `ClusterAddress.place`.
        """
        unsaved = self._unsaved
        unsaved.runs |= {run.tag: run for run in records if isinstance(run, Run)}
        self._runs |= {tag: run for tag, run in unsaved.runs.items() if tag in self._runs}
        unsaved.parts |= {part.tag: part for part in records if isinstance(part, Part)}
        unsaved.submissions |= {submission.tag: submission for submission in submissions}
        unsaved.uploads |= uploads
        unsaved.arrays |= {
            (place, array.job_id, array.submit): array for place in arrays for array in arrays[place]
        }
        async with self._writing:
            rows = unsaved.copy()
            if saved := bool(await self.database.write(rows.write)):
                unsaved.discard(rows)
        return saved

    async def runs(self, tags: Collection[str]) -> dict[str, Run]:
        """Returns the runs by tag. Each is read once, as its sweep can be large."""
        if len(self._runs) > _MAX_CACHED_RUNS:
            self._runs = {}
        found = {tag: run for tag in tags if (run := self._unsaved.runs.get(tag) or self._runs.get(tag))}
        if wanted := [tag for tag in tags if tag not in found]:
            read = await self._select(Run, "SELECT record FROM runs WHERE tag IN ({})", wanted)
            found |= {run.tag: self._runs.setdefault(run.tag, run) for run in read or ()}
        return found

    async def parts_of(self, run: str) -> list[Part] | None:
        """Returns the run's parts, oldest first, or None if they cannot all be read."""
        parts = await self._parts("run IN ({})", [run], lambda part: part.run == run)
        return parts if parts and not any(run.encode() in record for record in self._unreadable) else None

    async def runs_in_parts(self) -> dict[str, int]:
        """Returns how many parts each run has that has several. It reads none of them."""
        query = "SELECT run, count(*) FROM parts GROUP BY run HAVING count(*) > 1"
        rows = await self.database.read(lambda connection: connection.execute(query).fetchall())
        counts = {run.decode(): count for run, count in rows or ()}
        for run in {part.run for part in self._unsaved.parts.values()}:
            counts[run] = len(await self.parts_of(run) or ())
        return {run: count for run, count in counts.items() if count > 1}

    async def parts_with_ids(self, address: ClusterAddress, job_ids: Collection[str]) -> list[Part]:
        parts = await self._parts("job_id IN ({})", list(job_ids), lambda part: part.job_id in job_ids)
        return [part for part in parts if address.may_have(part)]

    async def parts_with_tags(self, tags: Collection[str]) -> dict[str, Part]:
        parts = await self._parts("tag IN ({})", list(tags), lambda part: part.tag in tags)
        return {part.tag: part for part in parts}

    async def latest_with_forms(self, count: int) -> list[Run]:
        """Returns the latest runs that the submit form can be filled from, the newest first."""
        query = "SELECT record FROM runs WHERE instr(record, ?) ORDER BY rowid DESC LIMIT {}"
        runs = await self._select(Run, query, [str(count)], '"form":{') or []
        # A rerun writes its run's row again.
        return sorted(runs, key=lambda run: -run.created_at)

    async def unresolved_parts(self) -> list[Part]:
        """Returns the parts for which it is not yet known whether a job was submitted."""
        return await self._parts(
            "due IN ({})", [_DUE_SUBMIT_CHECK], lambda part: _due(part) == _DUE_SUBMIT_CHECK
        )

    async def parts_to_pull(self) -> list[Part]:
        return await self._parts("due IN ({})", [_DUE_PULL], lambda part: _due(part) == _DUE_PULL)

    async def parts_pulled_to(self, folder: str) -> list[Part]:
        parts = await self._parts("instr(record, {})", [f'"destination":{to_json(folder)}'], lambda _: True)
        return [part for part in parts if part.destination == folder]

    async def adopt(self, address: ClusterAddress, name: str) -> None:
        """Sets `place` on the cluster's parts that were migrated without one, so that `setup` can change."""
        parts = await self._parts("unplaced IN ({})", [address.identity], lambda _: False)

        def write(connection: sqlite3.Connection) -> None:
            query = "SELECT record FROM parts WHERE unplaced = ?"
            for (record,) in connection.execute(query, (address.identity,)).fetchall():
                write_part(
                    connection, replace(decode_nested(record, Part), place=address.place, cluster=name)
                )

        if parts:
            await self.database.write(write)

    async def submission(self, tag: str) -> Submission | None:
        if unsaved := self._unsaved.submissions.get(tag):
            return unsaved
        found = await self._select(Submission, "SELECT record FROM submissions WHERE tag IN ({})", [tag])
        return found[0] if found else None

    async def uploads(self, run: str) -> Uploads:
        found = await self._select(Uploads, "SELECT record FROM uploads WHERE run IN ({})", [run])
        return found[0] if found else {}

    async def parts_with_uploads(self, address: ClusterAddress) -> list[Part]:
        """Returns the cluster's parts among the latest submits that uploaded code, the newest first."""
        # A part's tag is that of its submit, a dash and a number.
        query = (
            "SELECT parts.record FROM (SELECT run AS submit FROM uploads ORDER BY run DESC LIMIT {}) "
            "JOIN parts ON tag BETWEEN submit || '-' AND submit || '.' ORDER BY number DESC"
        )
        return list(filter(address.may_have, await self._select(Part, query, [_RECENT_UPLOADS]) or ()))

    async def arrays(self, place: str, job_ids: Collection[str]) -> list[ArrayRecord]:
        query = "SELECT record FROM arrays WHERE place = ? AND job_id IN ({})"
        stored = await self._select(ArrayRecord, query, list(job_ids), place)
        found = {(place, array.job_id, array.submit): array for array in stored or ()} | self._unsaved.arrays
        return [array for key, array in found.items() if key[0] == place and array.job_id in job_ids]

    async def _parts(self, condition: str, values: Sequence[str], fits: Callable[[Part], bool]) -> list[Part]:
        """Returns the parts that meet the SQL condition. `fits` is the same test, for unsaved parts."""
        unsaved = dict(self._unsaved.parts)
        stored = await self._select(
            Part, f"SELECT record FROM parts WHERE {condition} ORDER BY number", values
        )
        unsaved |= self._unsaved.parts
        parts = {part.tag: part for part in stored or ()} | unsaved
        return [part for part in parts.values() if part.tag not in unsaved or fits(part)]

    async def _select(
        self, kind: type[Result], query: str, values: Sequence[str], *before: str
    ) -> list[Result] | None:
        def read(connection: sqlite3.Connection) -> list[Result]:
            found = []
            for start in range(0, len(values), _MAX_SQL_VALUES):
                batch = values[start : start + _MAX_SQL_VALUES]
                for (record,) in connection.execute(
                    query.format(",".join("?" * len(batch))), (*before, *batch)
                ):
                    try:
                        found.append(decode_nested(record, kind))
                    except Damaged:
                        self._unreadable.add(record)
            return found

        return await self.database.read(read) if values else []


def _due(part: Part) -> str | None:
    if not part.is_resolved:
        return _DUE_SUBMIT_CHECK
    return _DUE_PULL if part.sent is SubmitState.ACCEPTED and part.pull is PullState.TO_PULL else None


def write_part(connection: sqlite3.Connection, part: Part) -> None:
    """Inserts or updates the part. An update keeps its row number, which is the order of the attempts."""
    values = (part.job_id, _due(part), None if part.place else part.identity, to_json(part), part.tag)
    update = "UPDATE parts SET job_id = ?, due = ?, unplaced = ?, record = ? WHERE tag = ?"
    if not connection.execute(update, values).rowcount:
        insert = "INSERT INTO parts (job_id, due, unplaced, record, tag, run) VALUES (?, ?, ?, ?, ?, ?)"
        connection.execute(insert, (*values, part.run))


class _Rows:
    """Rows to be written, each table's by their key."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.parts: dict[str, Part] = {}
        self.submissions: dict[str, Submission] = {}
        self.uploads: dict[str, Uploads] = {}
        self.arrays: dict[tuple[str, str, int], ArrayRecord] = {}

    def copy(self) -> "_Rows":
        other = _Rows()
        vars(other).update({table: dict(rows) for table, rows in vars(self).items()})
        return other

    def discard(self, written: "_Rows") -> None:
        for table, rows in vars(self).items():
            for key, record in vars(written)[table].items():
                if rows.get(key) is record:
                    del rows[key]

    def write(self, connection: sqlite3.Connection) -> bool:
        for table in ("runs", "submissions", "uploads"):
            rows = ((key, to_json(record)) for key, record in vars(self)[table].items())
            connection.executemany(f"REPLACE INTO {table} VALUES (?, ?)", rows)
        for part in self.parts.values():
            write_part(connection, part)
        arrays = ((*key, to_json(record)) for key, record in self.arrays.items())
        connection.executemany("REPLACE INTO arrays VALUES (?, ?, ?, ?)", arrays)
        return True
