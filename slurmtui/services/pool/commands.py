"""Runs the pool file's own commands: `backlog` and `drain`."""

import asyncio
import re
from collections.abc import Mapping

from slurmtui.base.text import decode
from slurmtui.base.units import format_span
from slurmtui.errors import ActionFailed, TimedOut
from slurmtui.model.job import Job
from slurmtui.model.pool import Place, Pool
from slurmtui.remote.command import Command, script
from slurmtui.remote.shell_pool import Lane
from slurmtui.services.cluster import Cluster

_MOST_OUTPUT = 4096
_COUNTS = re.compile(r"\s*[0-9]{1,15}(\s+[0-9]{1,15})*\s*")


class PoolCommands:
    def __init__(self, pool: Pool, cluster: Cluster, this_machine: Cluster) -> None:
        self._pool = pool
        self._places = {"cluster": cluster, "here": this_machine}

    async def backlog(self, workdir: str) -> int:
        pool = self._pool
        output = await self._run("backlog", pool.backlog, pool.backlog_on, workdir, {})
        if len(output) > _MOST_OUTPUT or not _COUNTS.fullmatch(output):
            printed = repr(output.strip()[:80]) if output.strip() else "nothing"
            raise ActionFailed(
                "The backlog command printed no count",
                f"It printed {printed}.",
                "Make it print only whole numbers, such as 12.",
            )
        return sum(map(int, output.split()))

    async def drain(self, worker: Job, workdir: str) -> None:
        """Raises ActionFailed only if it is known to have failed."""
        variables = {"SLURMTUI_JOB_ID": worker.id, "SLURMTUI_NODES": worker.node_list or ""}
        await self._run("drain", self._pool.drain or "", self._pool.drain_on, workdir, variables)

    async def _run(self, key: str, text: str, on: Place, workdir: str, variables: Mapping[str, str]) -> str:
        pool, place, output = self._pool, self._places[on], bytearray()
        command = Command(
            script(key, text),
            cwd=workdir if on == "cluster" else pool.folder,
            env={"SLURMTUI_POOL": pool.name, **variables},
            timeout=pool.timeout + 5,
        )

        async def collect(data: bytes) -> None:
            output.extend(data[: _MOST_OUTPUT * 4 + 4 - len(output)])

        await place.connect()
        try:
            # The host's own timeout counts only silence.
            result = await asyncio.wait_for(place.host.stream(command, collect, Lane.ACTION), pool.timeout)
        except TimeoutError:
            title = f"The {key} command did not end within {format_span(int(pool.timeout))}"
            raise TimedOut(title, hint="Mend it, or raise timeout in the pool file.") from None
        if result.status:
            last_lines = "\n".join(result.complaint[-1000:].splitlines()[-3:])
            where = f"{command.cwd} on {place.name}"
            title = f"The {key} command exited with code {result.status}"
            raise ActionFailed(title, last_lines, f"Try it in {where}.")
        return decode(bytes(output))
