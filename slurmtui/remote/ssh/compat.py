"""Every private or undocumented name of asyncssh that slurmtui uses, and the check that each is still there.

Any asyncssh 2 may be installed. `loader.py` runs `changed_names` before the first login, and if that
finds one, or this module cannot be imported, `transport = "auto"` logs in with the system's `ssh`.
"""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

import asyncssh
from asyncssh import SSHAgentClient, SSHCertificate, SSHClientConnection, SSHKey, SSHKeyPair
from asyncssh.config import SSHClientConfig
from asyncssh.encryption import get_default_encryption_algs, get_encryption_algs
from asyncssh.kex import get_default_kex_algs, get_kex_algs
from asyncssh.mac import get_default_mac_algs, get_mac_algs
from asyncssh.packet import PacketDecodeError, SSHPacket
from asyncssh.public_key import (
    SSHOpenSSHCertificate,
    decode_ssh_certificate,
    decode_ssh_public_key,
    get_certificate_algs,
    get_default_certificate_algs,
    get_default_public_key_algs,
    get_public_key_algs,
)

from slurmtui.remote.ssh.known_hosts import CERTIFICATE_SUFFIX, key_type, plain_type

VERSION = asyncssh.__version__

# What is used beside the imports: an attribute, or a method with the number of arguments that it is given.
USED: dict[type, dict[str, int | None]] = {
    SSHClientConnection: {
        "__init__": 2,
        "_client_version": None,
        "_make_global_request": 1,
        "_session_id": None,
        "_tasks": None,
        "_transport": None,
        "create_task": 1,
    },
    SSHPacket: {"__init__": 1, "get_boolean": 0, "get_namelist": 0, "get_remaining_payload": 0},
    SSHKey: {"public_data": None, "sign": 2},
    SSHKeyPair: {"__init__": 6, "algorithm": None, "public_data": None, "set_sig_algorithm": 1},
    SSHOpenSSHCertificate: {
        "_valid_before": None,
        "key": None,
        "principals": None,
        "public_data": None,
        "signing_key": None,
        "validate": 2,
    },
    SSHAgentClient: {"__init__": 1, "sign": 3},
    asyncssh.SSHAgentKeyPair: {"sign_async": 1},
    asyncssh.SSHClient: {"begin_auth": 1},
}
# The methods that `PatchedConnection` overrides. Were one renamed, the override would silently never run.
OVERRIDDEN = (
    "_force_close",
    "_send_version",
    "_validate_host_key",
    "connection_lost",
    "data_received",
    "pause_writing",
    "process_packet",
    "resume_writing",
    "send_newkeys",
)

# The protocol's own numbers, from RFC 4250 and OpenSSH's PROTOCOL.certkeys and PROTOCOL.agent.
_SERVICE_ACCEPT, _USERAUTH_FAILURE = 6, 51
_HOST_CERTIFICATE = 2
_AGENT_FLAGS = {b"rsa-sha2-256": 2, b"rsa-sha2-512": 4}


def changed_names() -> list[str]:
    """Returns the names that the installed asyncssh lacks, or that take other arguments there."""
    return [f"{owner.__name__}.{name}" for owner, name, fits in _checks() if not fits]


def _checks() -> Iterator[tuple[type, str, bool]]:
    for owner, names in USED.items():
        for name, count in names.items():
            yield owner, name, _has(owner, name) if count is None else _takes(owner, name, count)
    for name in OVERRIDDEN:
        theirs = getattr(SSHClientConnection, name, None)
        fits = callable(theirs) and _takes(
            PatchedConnection, name, len(inspect.signature(theirs).parameters) - 1
        )
        yield SSHClientConnection, name, fits


def _has(owner: type, name: str) -> bool:
    """Whether the class has the attribute, or a constructor of it sets one."""
    constructors = (base.__dict__.get("__init__") for base in owner.__mro__)
    return hasattr(owner, name) or any(
        name in constructor.__code__.co_names
        for constructor in constructors
        if inspect.isfunction(constructor)
    )


def _takes(owner: type, method: str, count: int) -> bool:
    try:
        inspect.signature(getattr(owner, method)).bind("self", *range(count))
    except (AttributeError, TypeError):
        return False
    return True


def is_bug(error: Exception) -> bool:
    """Whether the error is a bug, which neither the network nor the server explains."""
    if isinstance(error, UnicodeDecodeError | PacketDecodeError):
        # asyncssh raises these on a garbled reply.
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        return not (modules and modules[-1].startswith("asyncssh."))
    # asyncssh wraps a ValueError from our check of the host key in this.
    return isinstance(error, asyncssh.HostKeyNotVerifiable) or not isinstance(error, asyncssh.Error | OSError)


class PatchedConnection(SSHClientConnection):
    """asyncssh's connection, with the few hooks that its documented interface lacks."""

    def __init__(
        self,
        options: asyncssh.SSHClientConnectionOptions,
        verify_host_key: Callable[[bytes], SSHKey],
        step_ended: Callable[[Sequence[str], bool], None],
    ) -> None:
        self._event_loop = asyncio.get_running_loop()
        super().__init__(self._event_loop, options)
        self.last_activity = self._event_loop.time()
        self.round_trip_seconds = 0.0
        """The round-trip time, as measured once during the login."""
        self.bug: Exception | None = None
        """The unexpected error that ended the connection, if one did."""
        self.on_data: Callable[[], None] | None = None
        self.sent_greeting = b""
        """The version line, if it has been sent already."""
        self.writable = asyncio.Event()
        """Clear while the network takes no more."""
        self.writable.set()
        self._keyed_at = self.last_activity
        self._verify_host_key = verify_host_key
        self._step_ended = step_ended

    def _send_version(self) -> None:
        if self.sent_greeting:
            self._client_version = self.sent_greeting
        else:
            super()._send_version()

    def _validate_host_key(self, host: str, addr: str, port: int, key_data: bytes, *_: bytes) -> SSHKey:
        """Checks the host key ourselves, as the documented callbacks never show a certificate with its key.

        From 2.25 asyncssh also passes the algorithm, to which it has already held the signature.
        """
        return self._verify_host_key(key_data)

    def send_newkeys(self, k: bytes, h: bytes) -> None:
        """Starts timing a round trip: the request to authenticate goes with it, and is answered at once."""
        self._keyed_at = self._event_loop.time()
        super().send_newkeys(k, h)

    def process_packet(self, pkttype: int, pktid: int, packet: SSHPacket) -> bool | Awaitable[None]:
        """Times the round trip, and reports each step of the authentication to `step_ended`.

        No callback tells a wrong answer from a right one that a further factor must follow.
        """
        if pkttype == _SERVICE_ACCEPT:
            self.round_trip_seconds = self._event_loop.time() - self._keyed_at
        elif pkttype == _USERAUTH_FAILURE:
            copy = SSHPacket(packet.get_remaining_payload())
            methods = [name.decode("ascii", "replace") for name in copy.get_namelist()]
            self._step_ended(methods, copy.get_boolean())
        return super().process_packet(pkttype, pktid, packet)

    def data_received(self, data: bytes, datatype: int | None = None) -> None:
        self.last_activity = self._event_loop.time()
        if self.on_data:
            self.on_data()
        super().data_received(data, datatype)

    def pause_writing(self) -> None:
        self.writable.clear()
        super().pause_writing()

    def resume_writing(self) -> None:
        # In this order, so that what asyncssh has held back goes first, and may pause it again.
        super().resume_writing()
        self.writable.set()

    def connection_lost(self, exc: Exception | None = None) -> None:
        """Delays the close during the handshake, so that what has arrived is read first.

        A server with no algorithm in common sends its list and hangs up, before a task has read it.
        """
        lose = super().connection_lost
        if self._tasks and not self._session_id:
            self._event_loop.call_soon(self._event_loop.call_soon, lose, exc)
        else:
            lose(exc)

    def _force_close(self, exc: Exception | None) -> None:
        if self._transport and exc and is_bug(exc):
            self.bug = exc
        self.writable.set()
        super()._force_close(exc)

    def start_task(self, work: Awaitable[None]) -> asyncio.Task[None]:
        """Returns a task that ends the connection if it fails, and that `hang_up` cancels."""
        return self.create_task(work)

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


class Algorithms(NamedTuple):
    """The names of one kind of algorithm that asyncssh has, and of those that it offers by default."""

    supported: Sequence[bytes]
    default: Sequence[bytes]


CIPHERS = Algorithms(get_encryption_algs(), get_default_encryption_algs())
KEY_EXCHANGES = Algorithms(get_kex_algs(), get_default_kex_algs())
MACS = Algorithms(get_mac_algs(), get_default_mac_algs())
HOST_KEY_ALGORITHMS = Algorithms(
    get_certificate_algs() + get_public_key_algs(),
    get_default_certificate_algs() + get_default_public_key_algs(),
)


def public_blob(key: SSHKey | SSHKeyPair | SSHCertificate) -> bytes:
    """Returns the public key or certificate in its wire form."""
    return key.public_data


def decode_key(blob: bytes) -> SSHKey:
    """Returns the public key that has this wire form. Raises KeyImportError."""
    return decode_ssh_public_key(blob)


class DecodedCertificate:
    """The fields of an OpenSSH certificate. Making one checks its signature, and raises KeyImportError."""

    def __init__(self, blob: bytes) -> None:
        if not isinstance(certificate := decode_ssh_certificate(blob), SSHOpenSSHCertificate):
            raise asyncssh.KeyImportError("Not an OpenSSH certificate")
        self._certificate = certificate
        self.blob = blob
        self.key = certificate.key
        self.authority = certificate.signing_key.public_data
        self.principals = certificate.principals
        self.valid_before = certificate._valid_before

    def validate_for_hosts(self) -> None:
        """Raises ValueError unless it is a host's, and valid now. Its principals are not looked at."""
        self._certificate.validate(_HOST_CERTIFICATE, None)


def sign_with_key(key: SSHKey, data: bytes, algorithm: bytes) -> bytes:
    """Returns the signature in its wire form."""
    return key.sign(data, algorithm)


class Agent(SSHAgentClient):
    """A client of ssh-agent that connects at its first request."""

    async def sign_with(self, key: bytes, data: bytes, algorithm: bytes) -> bytes:
        """Returns the signature in its wire form. Raises ValueError."""
        return await self.sign(key, data, _AGENT_FLAGS.get(algorithm, 0))


class OfferedKey(SSHKeyPair):
    """An identity as asyncssh takes it. It is asked to sign only once the server would accept it."""

    def __init__(self, blob: bytes, sign: Callable[[bytes, bytes], Awaitable[bytes]]) -> None:
        plain = plain_type(key_type(blob)).encode()
        signatures = (b"rsa-sha2-512", b"rsa-sha2-256", plain) if plain == b"ssh-rsa" else (plain,)
        super().__init__(key_type(blob).encode(), plain, signatures, signatures, blob, None)
        self.sig_algorithm = plain
        self._sign = sign

    def set_sig_algorithm(self, sig_algorithm: bytes) -> None:
        self.sig_algorithm = sig_algorithm
        if sig_algorithm in _AGENT_FLAGS:
            is_certificate = key_type(self.public_data).endswith(CERTIFICATE_SUFFIX)
            self.algorithm = sig_algorithm + (CERTIFICATE_SUFFIX.encode() if is_certificate else b"")

    async def sign_async(self, data: bytes) -> bytes:
        return await self._sign(data, self.sig_algorithm)


def read_config(
    paths: Sequence[str], local_user: str, user: str | None, host: str, port: int | None
) -> Callable[[str], object]:
    """Returns a function that gives a keyword's value in these ssh configs, or `()` if it is not set."""
    # From 2.26, asyncssh also takes a host key alias and a jump host that override the file's.
    unset = [(), ()] if "tunnel" in inspect.signature(SSHClientConfig).parameters else []
    config = SSHClientConfig.load(
        None, paths, False, False, False, local_user, user or (), host, port or (), *unset
    )
    return lambda keyword: config.get(keyword, ())
