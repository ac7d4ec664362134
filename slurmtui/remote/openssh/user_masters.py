"""The user's own ControlMasters, which are ridden but never started or stopped."""

import asyncio
import functools
import os

from slurmtui.remote.openssh.master import Master
from slurmtui.remote.openssh.mux import MasterGone
from slurmtui.remote.ssh.hop import Hop

_SECONDS_TO_ANSWER = 5.0

# With the inode, since a new master may take over the path of a frozen one.
_Socket = tuple[str, int]


class UserMasters:
    def __init__(self) -> None:
        self._frozen: dict[_Socket, asyncio.Task[None]] = {}

    async def borrow(self, hop: Hop) -> Master | None:
        """The master for this host, if there is one and its server answers."""
        if not hop.control_path:
            return None
        try:
            found = await asyncio.to_thread(os.stat, hop.control_path)
        except OSError:
            return None
        socket = (hop.control_path, found.st_ino)
        # A ControlPath may lie in /tmp, where anybody can put a socket.
        if found.st_uid != os.getuid() or socket in self._frozen:
            return None
        master = Master(hop, hop.control_path)
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                await _reach_server(master)
        except TimeoutError:
            master.frozen = True
            await self._shun_if_frozen(master, socket)
        if not master.alive:
            return None
        master.watch(functools.partial(self._shun_if_frozen, master, socket))
        return master

    async def close(self) -> None:
        for waiting in self._frozen.values():
            waiting.cancel()
        await asyncio.gather(*self._frozen.values(), return_exceptions=True)

    async def _shun_if_frozen(self, master: Master, socket: _Socket) -> None:
        if master.frozen and socket not in self._frozen:
            waiting = asyncio.create_task(_wait_for_thaw(master.hop, master.path), name="wait for a thaw")
            self._frozen[socket] = waiting
            waiting.add_done_callback(lambda _: self._frozen.pop(socket))


async def _reach_server(master: Master) -> None:
    try:
        await master.attach()
        await master.round_trip()
    except BaseException as error:
        await master.close()
        if not isinstance(error, MasterGone):
            raise


async def _wait_for_thaw(hop: Hop, path: str) -> None:
    await _reach_server(master := Master(hop, path))
    await master.close()
