"""Where holders listen: a private folder, with a socket for each that is named for its login."""

import asyncio
import hashlib
import os
import re
import socket
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from slurmtui.base.files import lock_file
from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed
from slurmtui.remote.ssh.config import Route

FOLDER_VARIABLE = "SLURMTUI_SOCKET_DIR"
PROTOCOL = 1
"""Raise it when the messages change, or the shell that is lent, so that older holders are passed by."""
_OF_THE_TERMINAL = re.compile("LANG|LC_|TERM|COLORTERM|NO_COLOR")
_LOGIN = ".login"
_TRIES_TO_LOCK = 100


class UnusableFolder(ActionFailed):
    """The folder for the sockets cannot be used, or is not private."""

    def __init__(self, folder: str, reason: str) -> None:
        super().__init__(
            f"Logins cannot be shared through {folder}",
            f"{reason}.",
            f"Set {FOLDER_VARIABLE} to a short path that only you can enter, or set share_login = false.",
        )


def _hash(value: object, length: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:length]


def login_key(route: Route, config: ClusterConfig) -> str:
    """Returns the start of the socket names for this login."""
    # A cron job has no agent, and it is the one that most needs a login made earlier.
    hops = [replace(hop.without_alias(), agent=None, forwarded_agent=None) for hop in route]
    # Sessions get the holder's values, which can shape a job. Those of the terminal are sent by default.
    sent = sorted(item for item in route[-1].sent_variables().items() if not _OF_THE_TERMINAL.match(item[0]))
    return _hash((PROTOCOL, hops, sent, config.ssh_config, config.transport), 24)


def socket_folder() -> str:
    """Returns the folder, after making or checking it. Raises UnusableFolder."""
    # Not XDG_RUNTIME_DIR or TMPDIR: cron has neither, and the first is removed when the user logs out.
    usual = f"/tmp/slurmtui-{os.getuid()}-{_hash(os.path.expanduser('~'), 6)}"
    folder = os.path.abspath(os.environ.get(FOLDER_VARIABLE) or usual)
    try:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        found = os.lstat(folder)
    except OSError as error:
        raise UnusableFolder(folder, error.strerror or str(error)) from None
    if not stat.S_ISDIR(found.st_mode):
        raise UnusableFolder(folder, "It is a link or a file")
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UnusableFolder(folder, "Another user can enter it")
    return folder


def sockets_in(folder: str, key: str = "", suffix: str = _LOGIN) -> list[str]:
    """Returns the paths of the holders' sockets for one login, or for all."""
    with suppress(OSError), os.scandir(folder) as entries:
        names = (entry for entry in entries if entry.name.endswith(suffix))
        return [entry.path for entry in names if entry.name.startswith(key)]
    return []


@asynccontextmanager
async def locked(folder: str) -> AsyncIterator[None]:
    """Lets one process at a time look for holders and become one. A frozen one is not waited for."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise UnusableFolder(folder, error.strerror or str(error)) from None
    try:
        for _ in range(_TRIES_TO_LOCK):
            with suppress(BlockingIOError):
                lock_file(descriptor)
                break
            await asyncio.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def listen(folder: str, key: str, suffix: str = _LOGIN) -> socket.socket:
    """Returns a new holder's socket, and removes those that killed ones have left. Call it in `locked`."""
    for path in sockets_in(folder, suffix=suffix):
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.setblocking(False)
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(os.path.join(folder, f"{key}-{os.urandom(3).hex()}{suffix}"))
        listener.listen()
    except OSError as error:
        listener.close()
        raise UnusableFolder(folder, error.strerror or str(error)) from None
    listener.setblocking(False)
    return listener
