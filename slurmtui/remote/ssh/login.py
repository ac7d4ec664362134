"""Logging in to one host, from dialling to a live connection."""

import asyncio

import asyncssh

from slurmtui.errors import UsageError
from slurmtui.remote.ssh.authentication import Authentication
from slurmtui.remote.ssh.compat import Wire, is_bug
from slurmtui.remote.ssh.connection import Connection
from slurmtui.remote.ssh.failure import LoginFailure, PrompterFailure
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.host_keys import HostKeys, UnknownHostKey
from slurmtui.remote.ssh.identities import Identities
from slurmtui.remote.ssh.keyring import Keyring
from slurmtui.remote.ssh.network_failures import JumpRefused, NoCommonAlgorithm, explain, explain_proxy
from slurmtui.remote.ssh.options import connection_options
from slurmtui.remote.ssh.person import Person, login_needed
from slurmtui.remote.ssh.tcp import Sockets


class Logins:
    """Remembers what spares the person a question, and which hosts cannot do without one."""

    def __init__(self, sockets: Sockets) -> None:
        self._sockets = sockets
        self._keyring = Keyring()
        self._host_keys = HostKeys()
        self._need_answers: set[Hop] = set()

    async def log_in(self, hop: Hop, jump: Connection | None, person: Person) -> Connection:
        """Raises LoginFailure or PrompterFailure."""
        if not person.may_ask and hop.without_alias() in self._need_answers:
            # Merely starting such a login can ring a phone, or count as a failed try.
            raise login_needed(f"{hop.account} takes a password, code or approval.")
        if hop.proxy_command and hop.proxy_passes_descriptor:
            raise LoginFailure(
                UsageError,
                "The ssh config for {} cannot be used",
                "ProxyUseFdpass is not supported.",
                'Set transport = "openssh", or use a ProxyCommand that relays the data itself.',
            )
        while True:
            try:
                return await self._attempt(hop, jump, person)
            except UnknownHostKey as unknown:
                person.reached_server()
                await self._host_keys.confirm(hop, unknown, person)

    async def _attempt(self, hop: Hop, jump: Connection | None, person: Person) -> Connection:
        check = await self._host_keys.check_for(hop)
        identities = Identities(hop, self._keyring, person)
        authentication = Authentication(hop, identities, person)
        try:
            options = await asyncio.to_thread(connection_options, hop, check, authentication)
        except ValueError as error:
            raise LoginFailure(
                UsageError,
                "The ssh config for {} cannot be used",
                f"{error}.",
                "If it allows only algorithms that asyncssh lacks, allow one more.",
            ) from None
        connection = Connection(Wire(options, check.verify, authentication.step_ended), jump)
        try:
            try:
                await identities.load()
                await _dial_and_authenticate(hop, self._sockets, connection, authentication)
                self._need_answers.discard(hop.without_alias())
            finally:
                identities.close()
                if authentication.took_answer or person.took_approval:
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
            await connection.dial(hop, sockets, authentication.hear_proxy)
        await authentication.finish(deadline)
    except (LoginFailure, PrompterFailure, UnknownHostKey):
        raise
    except Exception as error:
        if is_bug(error):
            raise
        if connection.proxy:
            raise explain_proxy(hop, _in_common_terms(error), await connection.proxy.last_words()) from None
        raise explain(hop, _in_common_terms(error)) from None


def _in_common_terms(error: Exception) -> Exception:
    match error:
        case asyncssh.ChannelOpenError():
            return JumpRefused(error.reason)
        case asyncssh.KeyExchangeFailed():
            return NoCommonAlgorithm(str(error))
        case asyncssh.ConnectionLost():
            return ConnectionError(str(error))
    return error
