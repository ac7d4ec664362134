"""Logs for a caller that takes them piece by piece, and is never read far ahead of."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from slurmtui.errors import NotFound
from slurmtui.model.job import Job
from slurmtui.services.jobs.lookup import Target
from slurmtui.services.jobs.wait import Rounds
from slurmtui.services.logs.stream import LogStream

Take = Callable[[Job, bytes], Awaitable[None]]


class _Pending:
    def __init__(self, remark: Callable[[str], None]) -> None:
        self.pieces: list[tuple[Job, bytes]] = []
        self._remark = remark

    def write(self, job: Job, data: bytes) -> None:
        if data:
            self.pieces.append((job, data))

    def remark(self, text: str) -> None:
        self._remark(text)


class _Handing(LogStream):
    def __init__(
        self, target: Target, take: Take, remark: Callable[[str], None], *, stderr: bool, lines: int | None
    ) -> None:
        self._pending, self._take = _Pending(remark), take
        super().__init__(target, self._pending, stderr=stderr, lines=lines)

    async def _drain(self) -> None:
        while self._pending.pieces:
            await self._take(*self._pending.pieces.pop(0))


async def read_logs(
    targets: Sequence[Target],
    take: Take,
    remark: Callable[[str], None],
    *,
    follow: Rounds | None,
    stderr: bool,
    lines: int | None,
) -> None:
    """Hands the logs to `take`: with `follow`, until its polls say that the jobs have ended.

    Raises NotFound only if none of them has a log.
    """
    absences: list[NotFound] = []

    async def read(target: Target) -> None:
        stream = _Handing(target, take, remark, stderr=stderr, lines=lines)
        try:
            await (stream.follow(follow) if follow else stream.print_once())
        except NotFound as absence:
            absences.append(absence)

    if follow:
        readers = [asyncio.create_task(read(target), name="follow a log") for target in targets]
        try:
            await asyncio.gather(*readers)
        finally:
            for reader in readers:
                reader.cancel()
    else:
        for target in targets:
            await read(target)
    if len(absences) == len(targets):
        raise absences[0]
    for absence in absences:
        remark(absence.title)
