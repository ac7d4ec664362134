"""Logging in to one host with asyncssh, from dialling to a live connection."""

import asyncio
from collections.abc import Sequence

import asyncssh

from slurmtui.errors import UsageError
from slurmtui.remote.ssh.authentication import Authentication
from slurmtui.remote.ssh.compat import (
    CIPHERS,
    HOST_KEY_ALGORITHMS,
    KEY_EXCHANGES,
    MACS,
    Algorithms,
    PatchedConnection,
    is_bug,
)
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.connection import Connection
from slurmtui.remote.ssh.failures import (
    JumpRefused,
    LoginFailure,
    NoCommonAlgorithm,
    PrompterFailure,
    explain,
    explain_proxy,
)
from slurmtui.remote.ssh.host_keys import HostKeyCheck, HostKeys, UnknownHostKey
from slurmtui.remote.ssh.prompts import LoginPrompts, login_needed
from slurmtui.remote.ssh.tcp import CLIENT_VERSION, Sockets
from slurmtui.remote.ssh.user_keys import Identities, Keyring


def connection_options(
    hop: Hop, host_key_check: HostKeyCheck, client: asyncssh.SSHClient
) -> asyncssh.SSHClientConnectionOptions:
    """Returns a hop's settings as asyncssh takes them, so that it reads no file of its own."""
    gcm_first = sorted(CIPHERS.default, key=lambda name: b"-gcm" not in name)
    return asyncssh.SSHClientConnectionOptions(
        config=None,
        host=hop.hostname,
        port=hop.port,
        username=hop.user,
        client_version=CLIENT_VERSION,
        client_factory=lambda: client,
        # Trusts no key, should asyncssh ever check one without asking `host_key_check`.
        known_hosts=([], [], []),
        server_host_key_algs=host_key_check.prefer_known(
            _usable(hop.host_key_algorithms, HOST_KEY_ALGORITHMS)
        ),
        x509_trusted_certs=None,
        x509_trusted_cert_paths=[],
        client_keys=None,
        gss_host=None,
        # To asyncssh, an empty list allows every method.
        preferred_auth=list(hop.methods) or ["none-allowed"],
        login_timeout=0,
        agent_forwarding=hop.forwarded_agent or False,
        encryption_algs=_usable(hop.ciphers, Algorithms(CIPHERS.supported, gcm_first)),
        kex_algs=_usable(hop.key_exchanges, KEY_EXCHANGES),
        mac_algs=_usable(hop.macs, MACS),
        compression_algs=["zlib@openssh.com", "zlib", "none"] if hop.compression else ["none"],
        send_env=list(hop.send_env),
        env=list(hop.set_env),
        utf8_decode_errors="replace",
    )


def _usable(wanted: Sequence[str], algorithms: Algorithms) -> list[str]:
    if not wanted:
        return [name.decode() for name in algorithms.default]
    return [name for name in wanted if name.encode() in algorithms.supported]


class Logins:
    """Logs in with asyncssh. Remembers unlocked keys, accepted host keys, and which hosts need the user."""

    def __init__(self, sockets: Sockets) -> None:
        self._sockets = sockets
        self._keyring = Keyring()
        self._host_keys = HostKeys()
        self._need_answers: set[Hop] = set()

    async def log_in(self, hop: Hop, jump: Connection | None, prompts: LoginPrompts) -> Connection:
        """Returns a connection that is logged in. Raises LoginFailure or PrompterFailure."""
        if not prompts.may_ask and hop.without_alias() in self._need_answers:
            # Merely starting such a login can ring a phone, or count as a failed try.
            raise login_needed(f"{hop.account} requires a password, code or approval.")
        if hop.proxy_command and hop.proxy_passes_descriptor:
            raise LoginFailure(
                UsageError,
                "The ssh config for {} cannot be used",
                "ProxyUseFdpass is not supported.",
                'Set transport = "openssh", or use a ProxyCommand that relays the data itself.',
            )
        while True:
            try:
                return await self._attempt(hop, jump, prompts)
            except UnknownHostKey as unknown:
                prompts.reached_server()
                await self._host_keys.confirm(hop, unknown, prompts)

    async def _attempt(self, hop: Hop, jump: Connection | None, prompts: LoginPrompts) -> Connection:
        check = await self._host_keys.check_for(hop)
        identities = Identities(hop, self._keyring, prompts)
        authentication = Authentication(hop, identities, prompts)
        try:
            options = await asyncio.to_thread(connection_options, hop, check, authentication)
        except ValueError as error:
            raise LoginFailure(
                UsageError,
                "The ssh config for {} cannot be used",
                f"{error}.",
                "If it allows only algorithms that asyncssh lacks, allow one more.",
            ) from None
        connection = Connection(PatchedConnection(options, check.verify, authentication.step_ended), jump)
        try:
            try:
                await identities.load()
                await _dial_and_authenticate(hop, self._sockets, connection, authentication)
                self._need_answers.discard(hop.without_alias())
            finally:
                identities.close()
                if authentication.took_answer or prompts.took_approval:
                    self._need_answers.add(hop.without_alias())
                # Only a finished handshake shows that the server holds the key.
                if check.new_key and authentication.began:
                    await self._host_keys.record(hop, check.new_key)
        except BaseException:
            await connection.close()
            raise
        connection.watch()
        return connection


async def _dial_and_authenticate(
    hop: Hop, sockets: Sockets, connection: Connection, authentication: Authentication
) -> None:
    deadline = asyncio.get_running_loop().time() + hop.connect_timeout
    try:
        async with asyncio.timeout_at(deadline):
            await connection.dial(hop, sockets, authentication.on_proxy_output)
        await authentication.finish(deadline)
    except (LoginFailure, PrompterFailure, UnknownHostKey):
        raise
    except Exception as error:
        if is_bug(error):
            raise
        if connection.proxy:
            raise explain_proxy(hop, _generic_error(error), await connection.proxy.last_stderr()) from None
        raise explain(hop, _generic_error(error)) from None


def _generic_error(error: Exception) -> Exception:
    match error:
        case asyncssh.ChannelOpenError():
            return JumpRefused(error.reason)
        case asyncssh.KeyExchangeFailed():
            return NoCommonAlgorithm(str(error))
        case asyncssh.ConnectionLost():
            return ConnectionError(str(error))
    return error
