"""Encodes and decodes stored records as JSON by field name, so that a new field needs no new version."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.model.coverage import Coverage
from slurmtui.model.job import Job, without_run
from slurmtui.store.database import Damaged

_Nested = TypeVar("_Nested")

_JOBS = msgspec.json.Decoder(list[Job])
_MOST_SHARED_VALUES = 30_000


def encode(value: Job | Coverage) -> str:
    if isinstance(value, Job):
        value = without_run(value)
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        # msgspec refuses the surrogates that stand for bytes that are not UTF-8.
        return to_json(value)


def decode_nested(record: bytes, kind: type[_Nested]) -> _Nested:
    """Returns the record as a `kind`. Raises Damaged."""
    try:
        return from_json(record, kind)
    except ValueError as error:
        raise Damaged(error) from None


def decode_coverage(record: bytes | None) -> Coverage:
    return decode_nested(record, Coverage) if record else Coverage()


class JobDecoder:
    """A decoder of stored jobs. Equal values share one object, which halves a long history's memory."""

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._shared: dict[Any, Any] = {}

    def decode(self, records: Sequence[bytes]) -> list[Job]:
        if len(self._shared) > _MOST_SHARED_VALUES:
            self._shared.clear()
        try:
            text = b"[%b]" % b",".join(records)
            try:
                jobs = _JOBS.decode(text)
            except msgspec.DecodeError:
                jobs = msgspec.convert(json.loads(text), list[Job])
        except (ValueError, TypeError, msgspec.MsgspecError) as error:
            raise Damaged(error) from None
        if len(jobs) != len(records):
            raise Damaged("a record is not one job")
        # Most commands occur once, and would crowd out the values that are worth keeping.
        commands = {job.command: job.command for job in jobs}
        return [self._compact(job, commands[job.command]) for job in jobs]

    def _compact(self, job: Job, command: str | None) -> Job:
        shared = self._shared.setdefault
        return replace(
            job,
            cluster=self._cluster,
            raw_id=job.id if job.raw_id == job.id else job.raw_id,
            name=shared(job.name, job.name),
            command=command,
            native_state=shared(job.native_state, job.native_state),
            user=shared(job.user, job.user),
            note=shared(job.note, job.note),
            partition=shared(job.partition, job.partition),
            node_list=shared(job.node_list, job.node_list),
            elapsed=shared(job.elapsed, job.elapsed),
            cpu_time=shared(job.cpu_time, job.cpu_time),
            time_limit=shared(job.time_limit, job.time_limit),
            memory=shared(job.memory, job.memory),
            workdir=shared(job.workdir, job.workdir),
            stderr=job.stdout if job.stderr == job.stdout else job.stderr,
            stdout_pattern=shared(job.stdout_pattern, job.stdout_pattern),
            stderr_pattern=shared(job.stderr_pattern, job.stderr_pattern),
        )
