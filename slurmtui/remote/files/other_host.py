"""Files on another machine than the scheduler's, such as a transfer node."""

import asyncio

from slurmtui.errors import LinkLost, SlurmtuiError, Unreachable
from slurmtui.model.question import UserRequest, current_request
from slurmtui.remote.files.choice import ChosenFiles
from slurmtui.remote.files.through_sftp import SftpFiles
from slurmtui.remote.files.through_shell import ShellFiles
from slurmtui.remote.host import Host, NoShell
from slurmtui.remote.reconnect import Outage


class OtherHostFiles(ChosenFiles):
    """Files on a host that is logged in to when one is needed, so that listing jobs costs no second login.

    While it is out of reach, each use between two tries fails at once.
    """

    def __init__(self, host: Host, sftp: SftpFiles) -> None:
        super().__init__(ShellFiles(host), sftp)
        self.host = host
        self._sftp = sftp
        # Starting the program is the request for the first login.
        host.login_policy.deferred = UserRequest()
        self._has_answered = False
        self._login: asyncio.Task[SlurmtuiError | None] | None = None
        self._start_over()

    def expect_use(self) -> None:
        """Lets the next use try a login of its own, which may prompt if the user is asking now."""
        self._start_over()
        if (request := current_request()) and not self.host.connected and self._login is None:
            self.host.login_policy.deferred = request

    def _start_over(self) -> None:
        # No longer, as somebody may be browsing.
        self._outage = Outage(longest_pause=3)
        self._earlier_login = self._login

    async def prepare(self) -> None:
        if self._login and self._login is self._earlier_login:
            await asyncio.wait([self._login])
        if self.host.connected and self._login is None:
            return
        self._outage.raise_if_pausing()
        # Shielded: moving the cursor must not withdraw a question that the person is answering.
        self._login = self._login or asyncio.create_task(
            self._log_in(self._outage), name="log in to a files host"
        )
        if failure := await asyncio.shield(self._login):
            raise failure

    async def close(self) -> None:
        if login := self._login:
            login.cancel()
            await asyncio.wait([login])
        await self.host.close()
        await self._sftp.close()

    async def _log_in(self, outage: Outage) -> SlurmtuiError | None:
        self.host.login_policy.forget_old_key_refusal()
        try:
            await self.host.connect()
        except NoShell:
            self.chosen = self._sftp
        except Unreachable as error:
            # One that has answered is worth waiting for. Any other may have a wrong address.
            failure = LinkLost(error.title, error.detail, error.hint) if self._has_answered else error
            outage.failed(failure)
            return failure
        except SlurmtuiError as error:
            return error
        finally:
            self._login = None
        self._has_answered = True
        outage.end()
        return None
