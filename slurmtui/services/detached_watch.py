"""The one `watch` that runs with no terminal: starting it, finding it, stopping it, and its log."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from msgspec import Struct

from slurmtui.base import background
from slurmtui.base.text import decode, printable_lines
from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.config.paths import state_folder
from slurmtui.errors import ActionFailed, LoginNeeded, SlurmtuiError, Unreachable
from slurmtui.remote.sharing import sockets
from slurmtui.services.cluster import Cluster
from slurmtui.services.logins import use_lasting_logins
from slurmtui.services.workspace import Workspace

IN_BACKGROUND = "--in-background"
LOG_BYTES = 1 << 20
"""The size at which the log becomes `watch.log.1`, in place of the one before."""
_KEY, _SUFFIX = "watch", ".watcher"
_SECONDS_TO_ANSWER = 10
# Longer than a command takes to close after a signal.
_SECONDS_TO_STOP = 25


class Watcher(Struct, frozen=True):
    """What a running watcher says of itself."""

    pid: int
    clusters: tuple[str, ...]
    config: str
    log: str

    def __str__(self) -> str:
        return f"watching {', '.join(self.clusters)} in the background (process {self.pid})"


def _watcher_of(workspace: Workspace) -> Watcher:
    names = tuple(cluster.name for cluster in workspace.clusters)
    return Watcher(os.getpid(), names, str(workspace.config_path), str(state_folder() / "watch.log"))


async def find_watcher(*, stop: bool = False) -> Watcher | None:
    """Returns the watcher that is running, if any. With `stop`, it returns once that has ended."""
    for path in sockets.sockets_in(sockets.socket_folder(), suffix=_SUFFIX):
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER) as limit:
                reader, writer = await asyncio.open_unix_connection(path)
                with closing(writer):
                    watcher = from_json(await reader.readline(), Watcher)
                    if stop:
                        limit.reschedule(asyncio.get_running_loop().time() + _SECONDS_TO_STOP)
                        os.kill(watcher.pid, signal.SIGTERM)
                        await reader.read()
                    return watcher
        except TimeoutError:
            hint = f"Find it with `pgrep -f -- {IN_BACKGROUND}`, and end it with `kill -KILL`."
            raise ActionFailed("The watcher does not answer", hint=hint) from None
        except (OSError, ValueError):
            continue
    return None


async def start_watcher(workspace: Workspace, picked: Sequence[str]) -> tuple[Watcher, bool]:
    """Logs in, and starts a watcher that borrows those logins. Returns it, and whether it is new."""
    wanted = _watcher_of(workspace)
    if not (running := await find_watcher()):
        use_lasting_logins(workspace)
        for cluster in (cluster for cluster in workspace.require_clusters() if cluster.config.share_login):
            try:
                await cluster.connect_all()
            except Unreachable as error:
                workspace.warn(f"{error.title}. The watcher will keep trying.")
        pid, printed = await asyncio.to_thread(_start_process, workspace.config_path, picked)
        if not (running := await find_watcher()):
            raise ActionFailed("The watcher did not start", printed, "Try `slurmtui watch` without --detach.")
        if running.pid == pid:
            return running, True
    if running.config != wanted.config or not set(wanted.clusters) <= set(running.clusters):
        raise ActionFailed(
            "Another watcher is running already",
            f"It is {running}. Its config is {running.config}.",
            "End it first with `slurmtui watch --stop`.",
        )
    return running, False


def _start_process(config: Path, picked: Sequence[str]) -> tuple[int, str]:
    """Returns its id and what it has printed, once it has connected or failed."""
    options = [
        *([f"--config={config}"] if config.exists() else []),
        *(f"--cluster={name}" for name in picked),
    ]
    ours, theirs = os.pipe()
    with open(ours, "rb") as output:
        with open(theirs, "wb"):
            # Not Popen, which expects to wait for its process.
            pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-m", "slurmtui", *options, "watch", IN_BACKGROUND],
                os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 1), (os.POSIX_SPAWN_DUP2, theirs, 2)],
            )
        return pid, decode(output.read()).strip()


@asynccontextmanager
async def as_the_watcher(workspace: Workspace) -> AsyncIterator[Callable[[str], None]]:
    """Makes this process the watcher, connects it and leaves its starter. Yields what writes to its log."""
    watcher, folder = _watcher_of(workspace), sockets.socket_folder()

    async def introduce(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The client learns of this process's end when it hangs up.
        with closing(writer), suppress(OSError):
            writer.write(f"{to_json(watcher)}\n".encode())
            await reader.read()

    async with sockets.locked(folder):
        if await find_watcher():
            raise ActionFailed("Another watcher is running already")
        listener = sockets.listen(folder, _KEY, _SUFFIX)
    path, server = listener.getsockname(), await asyncio.start_unix_server(introduce, sock=listener)
    try:
        log = _open_log(Path(watcher.log))
        workspace.warn = log
        use_lasting_logins(workspace)
        # Only what its starter has logged in to. The polls report the rest.
        await asyncio.gather(*(cluster.borrow_logins() for cluster in workspace.clusters))
        for cluster in workspace.clusters:
            if not cluster.config.share_login:
                await _connect_alone(cluster)
        background.detach()
        try:
            yield log
        except SlurmtuiError as error:
            log(str(error))
            raise
        finally:
            log("Stopped")
    finally:
        with suppress(OSError):
            os.unlink(path)
        server.close()


async def _connect_alone(cluster: Cluster) -> None:
    try:
        with suppress(Unreachable):
            await cluster.connect()
    except LoginNeeded as error:
        error.hint = "A watcher in the background asks nothing, so this needs share_login = true."
        raise


def _open_log(path: Path) -> Callable[[str], None]:
    def rotate(full: str, older: str) -> None:
        os.replace(full, older)
        path.touch(mode=0o600)

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    handler = RotatingFileHandler(path, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8", errors="replace")
    handler.rotator = rotate
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    (logger := logging.Logger("watch")).addHandler(handler)
    return lambda text: logger.warning("%s", printable_lines(text))
