"""Opens shells and editors in a job and forwards its ports, for the jobs view."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from textual.dom import DOMNode
from textual.widgets import Input, Static

from slurmtui.errors import SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.question import attended
from slurmtui.model.snapshot import Health, Snapshot
from slurmtui.services.attach.editor import find_editor, open_editor
from slurmtui.services.attach.forward import AnnouncedUrl, Forward, Ports, parse_ports, ports_in_log
from slurmtui.services.attach.node import JobNode, nodes_of
from slurmtui.services.attach.proxy import check_job
from slurmtui.services.attach.shell import INTERRUPTED, allocator, run_allocation, run_shell, split_options
from slurmtui.services.cluster import Cluster
from slurmtui.services.monitor import Monitor
from slurmtui.services.workspace import Workspace
from slurmtui.tui.dialogs.questions import Ask, ConfirmLater, Pick
from slurmtui.tui.terminal import with_terminal
from slurmtui.tui.theme import paragraph
from slurmtui.tui.toasts import copy_with_toast, toast, warning_on_error
from slurmtui.tui.widgets.grid import Column

_OPTIONS_HELP = (
    "The scheduler's own options, such as --partition=gpu --gpus=1 --time=1:00:00, or none for its defaults. "
    "The job ends when you leave its shell."
)
_STOP = "stop"


async def choose_node(owner: DOMNode, cluster: Cluster, job: Job) -> JobNode | None:
    """Returns the job's node, asking the user which if it has several. Call it from a worker."""
    with attended():
        nodes = await nodes_of(cluster, job)
    return nodes[0] if len(nodes) == 1 else await owner.app.push_screen_wait(PickNode(nodes))


async def open_code(owner: DOMNode, workspace: Workspace, cluster: Cluster, job: Job) -> None:
    """Opens VS Code inside the job. Call it from a worker."""

    async def may_include(reason: str) -> bool:
        question = ConfirmLater("Change your ssh config?", reason, "Add the line", "Leave it")
        return bool(await owner.app.push_screen_wait(question))

    with warning_on_error(owner):
        check_job(cluster, job)
        editor = await asyncio.to_thread(find_editor)
        if node := await choose_node(owner, cluster, job):
            toast(owner, f"Looking for sshd in {node}…", seconds=2)
            toast(owner, await open_editor(workspace, editor, node, may_include), seconds=10)


class PickNode(Pick[JobNode]):
    """The dialog that asks which node of a job is meant."""

    def __init__(self, nodes: Sequence[JobNode]) -> None:
        super().__init__(lambda node: node.node)
        self.heading = f"Which node of {nodes[0].job.ref}?"
        self._job_nodes = nodes

    def on_mount(self) -> None:
        columns: list[Column[JobNode]] = [Column("Node", lambda node: (node.node, "plain"), 10, 70)]
        self.offer(self._job_nodes, columns, self._job_nodes[0].node)


class Shells:
    """Hands the app's terminal to a shell in a running job, or in a new interactive job."""

    def __init__(self, owner: DOMNode, monitor: Monitor) -> None:
        self._owner = owner
        self._monitor = monitor
        self._busy = False
        self._last_options: dict[str, str] = {}

    def enter(self, cluster: Cluster, job: Job) -> None:
        self._start(partial(self._enter, cluster, job))

    def allocate(self, cluster: Cluster) -> None:
        self._start(partial(self._allocate, cluster))

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def reporting() -> None:
            try:
                await work()
            except SlurmtuiError as error:
                toast(self._owner, str(error), "warning")
            finally:
                self._busy = False

        # There is one terminal, however often the key is pressed.
        if not self._busy:
            self._busy = True
            self._owner.app.run_worker(reporting())

    async def _enter(self, cluster: Cluster, job: Job) -> None:
        if node := await choose_node(self._owner, cluster, job):
            await self._run_in_terminal(cluster, partial(run_shell, node))

    async def _allocate(self, cluster: Cluster) -> None:
        def parse(text: str) -> list[str]:
            self._last_options[cluster.name] = text
            return split_options(text)

        allocator(cluster)
        last = self._last_options.get(cluster.name, "")
        question: Ask[list[str]] = Ask(f"Interactive job on {cluster.name}", _OPTIONS_HELP, parse, last)
        if (options := await self._owner.app.push_screen_wait(question)) is not None:
            # Connect now, while the app can still prompt for a two-factor code.
            with attended():
                await cluster.connect()
            await self._run_in_terminal(cluster, partial(run_allocation, cluster, options))

    async def _run_in_terminal(self, cluster: Cluster, shell: Callable[[], Awaitable[int]]) -> None:
        status = 0

        async def work() -> None:
            nonlocal status
            status = await shell()

        with self._monitor.acting(cluster.name):
            await with_terminal(self._owner, work)
        if status not in (0, INTERRUPTED):
            # The app now covers the shell's last output.
            toast(self._owner, f"The shell ended with code {status}")


class Forwards:
    """The ports that the app has forwarded to this machine."""

    def __init__(self, owner: DOMNode, changed: Callable[[list[tuple[Job, int]]], None]) -> None:
        """`changed` gets each forwarded port with its job, whenever one is opened or closed."""
        self._owner = owner
        self._changed = changed
        self._open: dict[Forward, asyncio.Event] = {}
        """The open forwards, each with the event that closes it."""

    def ask(self, cluster: Cluster, job: Job) -> None:
        self._owner.app.run_worker(self._ask(cluster, job))

    def close_ended(self, snapshots: Sequence[Snapshot]) -> None:
        live = {snapshot.cluster: snapshot.jobs for snapshot in snapshots if snapshot.health is Health.LIVE}
        for forward in list(self._open):
            job = forward.job_node.job
            if job.cluster in live and forward.job_node.is_over(live[job.cluster]):
                self._close(forward, f", as {job.ref} no longer runs there")

    async def _ask(self, cluster: Cluster, job: Job) -> None:
        with warning_on_error(self._owner):
            if not (node := await choose_node(self._owner, cluster, job)):
                return
            forwards = [forward for forward in self._open if forward.job_node.job.ref == job.ref]
            dialog = _AskPort(node, forwards)
            answer = await self._owner.app.push_screen_wait(dialog)
            if isinstance(answer, Ports):
                seen = dialog.seen or await ports_in_log(cluster, job)
                await self._open_until_closed(node, answer, seen.get(answer.remote))
            elif answer:
                for forward in forwards:
                    self._close(forward)

    async def _open_until_closed(self, node: JobNode, ports: Ports, announced: AnnouncedUrl | None) -> None:
        for forward in self._open:
            same = (str(forward.job_node), forward.port) == (str(node), ports.remote)
            if same and ports.local in (None, forward.local_port):
                return self._announce(forward)
        forward = Forward(node, ports, announced, partial(toast, self._owner, severity="warning"))
        await forward.open()
        closing = self._open[forward] = asyncio.Event()
        try:
            self._report_change()
            self._announce(forward)
            await closing.wait()
        finally:
            await forward.close()
        return None

    def _report_change(self) -> None:
        self._changed([(forward.job_node.job, forward.port) for forward in self._open])

    def _announce(self, forward: Forward) -> None:
        heading = f"Port {forward.port} of {forward.job_node} is at\n{forward.url}\n"
        copy_with_toast(self._owner, forward.url, "that link", heading)

    def _close(self, forward: Forward, why: str = "") -> None:
        if closing := self._open.pop(forward, None):
            closing.set()
            self._report_change()
            toast(self._owner, f"Stopped forwarding port {forward.port}{why}")


class _AskPort(Ask[Ports | str]):
    """The dialog that opens or closes a forward. It suggests the log's ports once they have been read."""

    def __init__(self, node: JobNode, forwards: Sequence[Forward]) -> None:
        self.seen: dict[int, AnnouncedUrl] = {}
        self._node = node
        self._forwards = forwards
        super().__init__(
            f"Forward a port of {node}", self._prompt_text("Reading the log…"), self._parse_answer
        )

    def on_mount(self) -> None:
        self.run_worker(self._suggest_ports(), group="log")

    async def _suggest_ports(self) -> None:
        self.seen = await ports_in_log(self._node.cluster, self._node.job)
        named = f"The log mentions {', '.join(map(str, self.seen)) or 'no port'}."
        self.query_one("#body Static", Static).update(paragraph(self._prompt_text(named)))
        new = [port for port in self.seen if all(forward.port != port for forward in self._forwards)]
        if new and not (field := self.query_one(Input)).value:
            field.value = str(new[0])
            field.select_all()

    def _prompt_text(self, about_log: str) -> str:
        lines = [f"PORT, or PORT:LOCAL_PORT. {about_log}"]
        if self._forwards:
            lines += ["", f"Open now, until the job ends or you enter {_STOP}:"]
            lines += [
                f"{forward.port} on {forward.job_node.node} at {forward.url}" for forward in self._forwards
            ]
        return "\n".join(lines)

    def _parse_answer(self, text: str) -> Ports | str:
        return _STOP if self._forwards and text.strip().lower() == _STOP else parse_ports(text)
