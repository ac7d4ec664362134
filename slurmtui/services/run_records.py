"""Writes runs' records into a cluster's state folder, and reads those of the user's other machines.

Each machine writes its own file for a run, so that none loses another's update. The file's name has the
run's job ids and a hash of its content, so that a listing shows which files are worth reading.
"""

import asyncio
import hashlib
import math
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from slurmtui.base.cooperative import in_batches
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.run import Part
from slurmtui.model.run_record import (
    RECORD_VERSION,
    RunRecord,
    checked,
    maker_of,
    news,
    shared_part,
    shared_run,
)
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Host
from slurmtui.store.notes import Note, NoteStore
from slurmtui.store.runs import ClusterAddress, RunStore

_TIMEOUT = 5
_MAX_RECORD_BYTES = 4 << 20
_MAX_SCRIPT_BYTES = 1 << 20
_MOST_LISTED = 5000
_READ_AT_ONCE = 100
# A record follows its job, by as long as the rest of a split sweep takes to upload.
_WRITTEN_WITHIN = 300
_LIST_AT_MOST_EVERY = 2
_ANY_ID = "+"
_NAME = re.compile(r"[0-9a-f]{16}\.[0-9a-f]{12}\.[0-9a-f]{8}\.[0-9a-f]{12}\.([\w+-]{1,150})\.json", re.ASCII)

_FOLDER = "folder=${XDG_STATE_HOME:-$HOME/.local/state}/slurmtui/runs-1\n"
# One write in sixteen drops the old records, since that looks at every file.
_WRITE = f"""{_FOLDER}
umask 077
mkdir -p "$folder" && cd "$folder" && partial=$(mktemp .partial.XXXXXX) || exit
cat >"$partial" && [ $(wc -c <"$partial") -eq "$3" ] && mv -f "$partial" "$1.$2" ||
  {{ rm -f "$partial"; exit 1; }}
for name in "$1".*; do [ "$name" = "$1.$2" ] || rm -f "$name"; done
case $2 in 0*) find . -maxdepth 1 -type f -mtime +400 -exec rm -f {{}} + ;; esac
exit 0
"""
_LIST = f"""{_FOLDER}
cd "$folder" 2>/dev/null || exit 0
ls | grep -v -F ".$1." | tail -n {_MOST_LISTED}
"""
# A record is one line.
_READ = f"""{_FOLDER}
cd "$folder" || exit
for name; do
  [ -f "$name" ] && [ ! -L "$name" ] && head -c {_MAX_RECORD_BYTES} "$name" | tr -d '\\n'
  echo
done
"""


class RunRecords:
    """The records on one cluster. Nothing here raises or logs in, and a read-only cluster is only read."""

    def __init__(self, host: Host, store: RunStore, address: ClusterAddress, *, read_only: bool) -> None:
        self.notes = NoteStore(None)
        self._host = host
        self._store = store
        self._address = address
        self._read_only = read_only
        self._listed_at = -math.inf
        self._is_prefetched = False
        self._names: dict[str, list[str]] = {}
        """The other machines' files that are not yet stored, by job id."""
        self._read: dict[str, RunRecord | None] = {}
        """The files that were read. None for one that is damaged, or has been stored."""
        self._reading = asyncio.Lock()

    async def write(self, run_tag: str) -> bool:
        """Writes what this machine knows of the run, in one round trip. Returns whether that worked."""
        if self._read_only or not (self._host.connected and self._store.database.path):
            return False
        async with self._store.claims.holding(f"record {run_tag} {self._address.place}"):
            if not (record := await self._record_of(run_tag)):
                return False
            content = to_json(record).encode()
            if len(content) > _MAX_RECORD_BYTES:
                return False
            ids = "+".join(dict.fromkeys(part.job_id for part in record.parts_here))
            stem = f"{_hash(run_tag, 16)}.{await self._machine()}.{self._address.place[:8]}"
            rest = f"{_hash(content.decode(), 12)}.{ids}.json"
            if not _NAME.fullmatch(f"{stem}.{rest}"):
                rest = rest.replace(f".{ids}.", f".{_ANY_ID}.")
            argv = script("write-run-record", _WRITE, stem, rest, len(content))
            return await self._output_of(Command(argv, input=content, timeout=_TIMEOUT)) is not None

    def list_again(self) -> None:
        """Makes the next `read` look for changes, such as a note, although no job is new."""
        self._listed_at = -math.inf

    async def prefetch(self) -> None:
        """Has the first listing go with the next command, after which `read` must be called."""
        if self._listed_at == -math.inf and self._host.connected and self._store.database.path:
            self._host.prefetch(await self._listing())
            self._is_prefetched = True

    async def read(self, jobs: Sequence[Job], job_ids: Collection[str]) -> None:
        """Stores what other machines recorded of these jobs, whose parent ids are `job_ids`.

        It lists the folder once, and again only for a new job that may be another machine's.
        """
        if not ((job_ids or self._is_prefetched) and self._host.connected and self._store.database.path):
            return
        async with self._reading:
            if await self._is_listing_stale(jobs):
                await self._list()
            ids = [job_id for job_id in self._names if job_id in job_ids or job_id == _ANY_ID]
            if not (names := list(dict.fromkeys(name for job_id in ids for name in self._names[job_id]))):
                return
            parts = await self._store.parts_with_ids(self._address, job_ids)
            for run in (await self._store.runs({part.run for part in parts})).values():
                self._read |= dict.fromkeys(run.records)
            await self._fetch([name for name in names if name not in self._read])
            await self._store_those_of(jobs, names, parts)

    async def _record_of(self, run_tag: str) -> RunRecord | None:
        run, parts = (await self._store.runs([run_tag])).get(run_tag), await self._store.parts_of(run_tag)
        if not (run and parts):
            return None
        note = await self._note_on(run_tag)
        record = RunRecord(
            note=note.text,
            noted_at=note.written_at,
            run=shared_run(run),
            parts=tuple(shared_part(part, is_here=self._address.may_have(part)) for part in parts),
        )
        submissions, room = [], _MAX_SCRIPT_BYTES
        for part in reversed(record.parts_here):
            if (sent := await self._store.submission(part.tag)) and len(sent.script) <= room:
                submissions.append(sent)
                room -= len(sent.script)
        return replace(record, submissions=tuple(submissions)) if record.parts_here else None

    async def _note_on(self, run_tag: str) -> Note:
        return (await self.notes.load() or {}).get(run_tag, Note(text=""))

    async def _machine(self) -> str:
        """Returns a name for this machine's store of runs. One that was lost and made anew has another."""
        path, inode = self._store.database.path, 0
        with suppress(OSError):
            inode = (await asyncio.to_thread(os.stat, path or "")).st_ino
        return _hash(f"{os.uname().nodename} {path} {inode}", 12)

    async def _is_listing_stale(self, jobs: Sequence[Job]) -> bool:
        if self._listed_at == -math.inf:
            return True
        if self._host.now() - self._listed_at < _LIST_AT_MOST_EVERY:
            return False
        since = self._listed_at - _WRITTEN_WITHIN
        new = {parent_id_of(job.id) for job in jobs if job.tag != "" and (job.submit or 0) > since}
        return bool(new - {part.job_id for part in await self._store.parts_with_ids(self._address, new)})

    async def _listing(self) -> Command:
        return Command(script("list-run-records", _LIST, await self._machine()), timeout=_TIMEOUT)

    async def _list(self) -> None:
        self._listed_at, self._is_prefetched = self._host.now(), False
        if (listing := await self._output_of(await self._listing())) is None:
            return
        self._names = {}
        for name in listing.decode("ascii", "replace").split("\n"):
            if found := _NAME.fullmatch(name):
                for job_id in [_ANY_ID] if found[1] == _ANY_ID else found[1].split("+"):
                    self._names.setdefault(job_id, []).append(name)

    async def _fetch(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _READ_AT_ONCE):
            batch = names[start : start + _READ_AT_ONCE]
            command = Command(script("read-run-records", _READ, *batch), timeout=_TIMEOUT)
            if (lines := await self._output_of(command)) is None:
                # Until the next listing, or a stuck file system would hold up every poll.
                self._names = {}
                return
            records = await asyncio.to_thread(list, map(_parsed, lines.split(b"\n")))
            self._read |= dict(zip(batch, records, strict=False))

    async def _store_those_of(self, jobs: Sequence[Job], names: Sequence[str], known: Sequence[Part]) -> None:
        """Stores the records that are of one of these jobs. `known` are the stored parts with their ids."""
        waiting = {name: record for name in names if (record := self._read.get(name))}
        by_id: dict[str, dict[str, Part]] = {}
        for part in (part for record in waiting.values() for part in record.parts_here):
            by_id.setdefault(part.job_id, {})[part.tag] = part
        for part in known:
            if part.job_id in by_id:
                by_id[part.job_id][part.tag] = part
        tags = set()
        async for batch in in_batches(jobs if by_id else ()):
            for job in batch:
                if (parts := by_id.get(parent_id_of(job.id))) and (maker := maker_of(job, parts.values())):
                    tags.add(maker.tag)
        proven = [name for name in waiting if any(part.tag in tags for part in waiting[name].parts_here)]
        # The oldest first, since the order in which parts are stored is that of the attempts.
        for name in sorted(proven, key=lambda name: max(part.sent_between for part in waiting[name].parts)):
            # The run's record on another cluster may be read at the same moment.
            async with self._store.claims.holding(f"read record {waiting[name].run.tag}"):
                await self._store_one(name, waiting[name])
            self._read[name] = None

    async def _store_one(self, name: str, record: RunRecord) -> None:
        store, (identity, place) = self._store, self._address
        incoming = [
            part if part.cluster else replace(part, cluster=self._host.name, identity=identity, place=place)
            for part in record.parts
        ]
        parts = news(incoming, await store.parts_with_tags([part.tag for part in incoming]))
        here = {part.tag for part in parts if part.place == place}
        run = (await store.runs([record.run.tag])).get(record.run.tag, record.run)
        if record.noted_at > (await self._note_on(run.tag)).written_at:
            note = Note(text=record.note, written_at=record.noted_at, run=run.tag)
            await self.notes.replace((), {run.tag: note})
        writer = name.split(".")[:3]
        others = (other for other in run.records if other.split(".")[:3] != writer)
        await store.save(
            replace(run, records=(*others, name)),
            *parts,
            submissions=[submission for submission in record.submissions if submission.tag in here],
        )

    async def _output_of(self, command: Command) -> bytes | None:
        try:
            result = await self._host.run(command)
        except SlurmtuiError:
            return None
        return None if result.status else result.stdout


def _parsed(line: bytes) -> RunRecord | None:
    try:
        return checked(from_json(line, RunRecord, RECORD_VERSION))
    except ValueError:
        return None


def _hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
