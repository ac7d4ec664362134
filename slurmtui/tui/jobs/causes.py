"""Fills in why the failed jobs on show failed, once the cursor rests."""

import asyncio
from contextlib import suppress

from slurmtui.errors import SlurmtuiError
from slurmtui.services.explain import Explainer
from slurmtui.services.workspace import Workspace
from slurmtui.tui.jobs.grid import JobGrid

_SETTLE_SECONDS = 0.3


class Causes:
    def __init__(self, workspace: Workspace, grid: JobGrid, explainer: Explainer) -> None:
        self._workspace = workspace
        self._grid = grid
        self._explainer = explainer
        self._wanted = asyncio.Event()

    def notice_rows(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        grid = self._grid
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            await asyncio.sleep(_SETTLE_SECONDS)
            for job in grid.rows[grid.scroll_offset.y :][: grid.page_height]:
                if self._wanted.is_set():
                    break
                # Guessing where a log is asks accounting, which is done only for the job under the cursor.
                is_cheap = job.stdout_pattern or job.stdout or job is grid.current
                if is_cheap and self._explainer.wants_its_log(job) and not grid.table.array_at(job):
                    with suppress(SlurmtuiError):
                        await self._explainer.cause(self._workspace.cluster(job.cluster), job)
                        grid.repaint_what_changed()
