"""The user's notes on runs, held in memory so that the filter and Info read them without the disk."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.job import Job
from slurmtui.model.job_id import parent_id_of
from slurmtui.model.job_identity import is_same_job
from slurmtui.services.cluster import Cluster
from slurmtui.store.notes import Note, NoteStore

LONGEST_NOTE = 1000

_IDENTIFYING = ("cluster", "id", "name", "state", "submit", "first_submit", "end", "workdir", "uid", "tag")


class Notes:
    """One note for each run. A job that was submitted elsewhere counts as a run, with all its tasks."""

    def __init__(self, folder: Path | None, clusters: Mapping[str, Cluster]) -> None:
        """`clusters` is the workspace's own table, which grows as clusters are named."""
        self.store = NoteStore(folder)
        self._clusters = clusters
        self._notes: dict[str, Note] = {}
        self._by_id: dict[str, list[str]] = {}
        self._by_run: dict[str, list[str]] = {}
        """The keys of the notes on each job id, and on each run."""

    def of(self, job: Job) -> str | None:
        """Returns the job's note, as of the last `load`."""
        keys = self._notes and self._keys(job)
        return (self._notes[keys[0]].text or None) if keys else None

    async def load(self) -> bool:
        """Reads the notes, as another process may have written one. Returns whether they changed."""
        notes = await self.store.load()
        if notes is None:
            return False
        by_id: dict[str, list[str]] = {}
        by_run: dict[str, list[str]] = {}
        for key, note in notes.items():
            if note.run:
                by_run.setdefault(note.run, []).append(key)
            elif note.job:
                by_id.setdefault(parent_id_of(note.job.id), []).append(key)
        for cluster in list(self._clusters.values()) if by_id else ():
            # Such a job gets a run when it is rerun, and its note goes for all of that.
            place = cluster.runs.address.place
            jobs = {key: note.job for key, note in notes.items() if note.job and note.place == place}
            for key, part in zip(jobs, await cluster.runs.parts_of(list(jobs.values())), strict=True):
                if part:
                    by_run.setdefault(part.run, []).append(key)
        changed = (notes, by_run) != (self._notes, self._by_run)
        self._notes, self._by_id, self._by_run = notes, by_id, by_run
        return changed

    async def set(self, job: Job, text: str) -> None:
        """Replaces the note on the job's run. An empty text removes it."""
        if len(text := " ".join(text.split())) > LONGEST_NOTE:
            raise UsageError(f"A note can have up to {LONGEST_NOTE:,} characters", hint="Shorten it.")
        cluster = self._clusters[job.cluster]
        await self.load()
        if job.run:
            key, note = job.run, Note(text=text, written_at=cluster.host.now(), run=job.run)
        else:
            place, known = cluster.runs.address.place, {name: getattr(job, name) for name in _IDENTIFYING}
            key = f"{place} {parent_id_of(job.id)} {job.uid or job.key[2]}"
            note = Note(text=text, place=place, job=Job(**known))
        if not await self.store.replace(self._keys(job), {key: note} if text or job.run else {}):
            why = "\n".join(self.store.database.notes)
            raise ActionFailed("The note was not saved", why, "Check that the state folder can be written.")
        await self.load()
        if run := job.run:
            await asyncio.gather(*(each.runs.records.write(run) for each in self._clusters.values()))

    def _keys(self, job: Job) -> list[str]:
        keys = self._by_run.get(job.run or "", [])
        if self._by_id and (same_id := self._by_id.get(parent_id_of(job.id))):
            place = self._clusters[job.cluster].runs.address.place
            notes = ((key, self._notes[key]) for key in same_id)
            return keys + [
                key for key, note in notes if note.place == place and note.job and is_same_job(note.job, job)
            ]
        return keys
