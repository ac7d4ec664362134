"""asyncssh's connection, with the few hooks that its documented interface lacks."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Sequence

import asyncssh
from asyncssh.constants import MSG_SERVICE_ACCEPT, MSG_USERAUTH_FAILURE
from asyncssh.packet import PacketDecodeError, SSHPacket

from slurmtui.remote.ssh.bulk_data import take_bulk_data


def is_bug(error: Exception) -> bool:
    """Whether neither the network nor the server explains it."""
    if isinstance(error, UnicodeDecodeError | PacketDecodeError):
        # asyncssh raises these on a garbled reply.
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        return not (modules and modules[-1].startswith("asyncssh."))
    # asyncssh wraps a ValueError from our check of the host key in this.
    return isinstance(error, asyncssh.HostKeyNotVerifiable) or not isinstance(error, asyncssh.Error | OSError)


class Wire(asyncssh.SSHClientConnection):
    def __init__(
        self,
        options: asyncssh.SSHClientConnectionOptions,
        verify_host_key: Callable[[bytes], asyncssh.SSHKey],
        step_ended: Callable[[Sequence[str], bool], None],
    ) -> None:
        super().__init__(asyncio.get_running_loop(), options)
        self.last_heard = self._loop.time()
        self.round_trip_seconds = 0.0
        """As measured once, during the login."""
        self.bug: Exception | None = None
        """The unexpected error that ended the connection, if one did."""
        self._keyed_at = self.last_heard
        self._verify_host_key = verify_host_key
        self._step_ended = step_ended

    def _validate_host_key(
        self, host: str, addr: str, port: int, key_data: bytes, *_: bytes
    ) -> asyncssh.SSHKey:
        """The documented callbacks never show a certificate together with its key.

        From 2.25 asyncssh also passes the algorithm, to which it has already held the signature.
        """
        return self._verify_host_key(key_data)

    def send_newkeys(self, k: bytes, h: bytes) -> None:
        """The request to authenticate goes with it, and the server answers that at once."""
        self._keyed_at = self._loop.time()
        super().send_newkeys(k, h)

    def process_packet(self, pkttype: int, pktid: int, packet: SSHPacket) -> bool | Awaitable[None]:
        """No callback tells a wrong answer from a right one that a further factor must follow."""
        if pkttype == MSG_SERVICE_ACCEPT:
            self.round_trip_seconds = self._loop.time() - self._keyed_at
        elif pkttype == MSG_USERAUTH_FAILURE:
            copy = SSHPacket(packet.get_remaining_payload())
            methods = [name.decode("ascii", "replace") for name in copy.get_namelist()]
            self._step_ended(methods, copy.get_boolean())
        return super().process_packet(pkttype, pktid, packet)

    def data_received(self, data: bytes, datatype: int | None = None) -> None:
        self.last_heard = self._loop.time()
        super().data_received(data, datatype)

    def connection_lost(self, exc: Exception | None = None) -> None:
        """A server with no algorithm in common sends its list and hangs up, before a task has read it."""
        lose = super().connection_lost
        if self._tasks and not self._session_id:
            self._loop.call_soon(self._loop.call_soon, lose, exc)
        else:
            lose(exc)

    def _force_close(self, exc: Exception | None) -> None:
        if self._transport and exc and is_bug(exc):
            self.bug = exc
        super()._force_close(exc)

    def _recv_pkthdr(self) -> bool:
        return not take_bulk_data(self) and super()._recv_pkthdr()

    async def round_trip(self) -> None:
        """Returns when the server has answered, or the connection has ended."""
        await self._make_global_request(b"keepalive@openssh.com")

    async def hang_up(self) -> None:
        if self._transport:
            self.close()
        # asyncssh lets go of its socket on the loop's next turn, and waits for none of its tasks.
        await asyncio.sleep(0)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.sleep(0)
