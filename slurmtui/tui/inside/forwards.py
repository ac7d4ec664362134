"""The ports that the app has brought to this machine, and the dialog that opens and closes them."""

import asyncio
from collections.abc import Sequence
from functools import partial

from textual.dom import DOMNode
from textual.widgets import Input, Static

from slurmtui.model.job import Job
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.services.attach.forward import Announced, Forward, Ports, parse_ports, ports_in_log
from slurmtui.services.attach.node import Place
from slurmtui.services.cluster import Cluster
from slurmtui.tui.dialogs.ask import Ask
from slurmtui.tui.inside.places import choose_place
from slurmtui.tui.look import paragraph
from slurmtui.tui.toasts import copy_and_tell, toast, warning_on_error

_STOP = "stop"


class Forwards:
    def __init__(self, owner: DOMNode) -> None:
        self._owner = owner
        self._open: dict[Forward, asyncio.Event] = {}
        """Each with the event that closes it."""

    def ask(self, cluster: Cluster, job: Job) -> None:
        self._owner.app.run_worker(self._ask(cluster, job))

    def close_ended(self, snapshots: Sequence[Snapshot]) -> None:
        live = {each.cluster: each.jobs for each in snapshots if each.health is Health.LIVE}
        for forward in list(self._open):
            job = forward.place.job
            if job.cluster in live and forward.outlives_job(live[job.cluster]):
                self._close(forward, f", as {job.ref} no longer runs there")

    async def _ask(self, cluster: Cluster, job: Job) -> None:
        with warning_on_error(self._owner):
            if not (place := await choose_place(self._owner, cluster, job)):
                return
            its_own = [each for each in self._open if each.place.job.ref == job.ref]
            dialog = _AskPort(place, its_own)
            answer = await self._owner.app.push_screen_wait(dialog)
            if isinstance(answer, Ports):
                seen = dialog.seen or await ports_in_log(cluster, job)
                await self._keep(place, answer, seen.get(answer.remote))
            elif answer:
                for forward in its_own:
                    self._close(forward)

    async def _keep(self, place: Place, ports: Ports, announced: Announced | None) -> None:
        for forward in self._open:
            same = (str(forward.place), forward.port) == (str(place), ports.remote)
            if same and ports.local in (None, forward.local_port):
                return self._announce(forward)
        forward = Forward(place, ports, announced, partial(toast, self._owner, severity="warning"))
        await forward.open()
        closing = self._open[forward] = asyncio.Event()
        try:
            self._announce(forward)
            await closing.wait()
        finally:
            await forward.close()
        return None

    def _announce(self, forward: Forward) -> None:
        heading = f"Port {forward.port} of {forward.place} is at\n{forward.url}\n"
        copy_and_tell(self._owner, forward.url, "that link", heading)

    def _close(self, forward: Forward, why: str = "") -> None:
        if closing := self._open.pop(forward, None):
            closing.set()
            toast(self._owner, f"Closed the forward of port {forward.port}{why}")


class _AskPort(Ask[Ports | str]):
    """Opens at once, and offers the log's ports when they have been read."""

    def __init__(self, place: Place, forwards: Sequence[Forward]) -> None:
        self.seen: dict[int, Announced] = {}
        self._place = place
        self._forwards = forwards
        super().__init__(f"Forward a port of {place}", self._words("Reading the log…"), self._understand)

    def on_mount(self) -> None:
        self.run_worker(self._offer(), group="log")

    async def _offer(self) -> None:
        self.seen = await ports_in_log(self._place.cluster, self._place.job)
        named = f"The log names {', '.join(map(str, self.seen)) or 'no port'}."
        self.query_one("#body Static", Static).update(paragraph(self._words(named)))
        new = [port for port in self.seen if all(each.port != port for each in self._forwards)]
        if new and not (field := self.query_one(Input)).value:
            field.value = str(new[0])
            field.select_all()

    def _words(self, about_log: str) -> str:
        lines = [f"PORT, or PORT:LOCAL_PORT. {about_log}"]
        if self._forwards:
            lines += ["", f"Open now, until the job ends or you enter {_STOP}:"]
            lines += [f"{each.port} on {each.place.node} at {each.url}" for each in self._forwards]
        return "\n".join(lines)

    def _understand(self, text: str) -> Ports | str:
        return _STOP if self._forwards and text.strip().lower() == _STOP else parse_ports(text)
