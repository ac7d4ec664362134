"""Files on another machine than the scheduler's, such as a transfer node."""

import asyncio
import time

from slurmtui.errors import LinkLost, SlurmtuiError, Unreachable
from slurmtui.remote.files.choice import ChosenFiles
from slurmtui.remote.files.through_sftp import SftpFiles
from slurmtui.remote.files.through_shell import ShellFiles
from slurmtui.remote.host import Host, NoShell
from slurmtui.remote.reconnect import UserRequest, current_request

_PAUSE_AFTER_FAILURE = 3


class OtherHostFiles(ChosenFiles):
    """Logs in when a file is first needed, so that listing jobs costs no second login."""

    def __init__(self, host: Host, sftp: SftpFiles) -> None:
        super().__init__(ShellFiles(host), sftp)
        self.host = host
        self._sftp = sftp
        # Starting the program is the request for the first login.
        host.login_policy.deferred = UserRequest()
        self._has_answered = False
        self._failure: tuple[SlurmtuiError, float] | None = None
        self._login: asyncio.Task[SlurmtuiError | None] | None = None

    def defer_login(self) -> None:
        """Lets the next login prompt, if the user is asking for the cluster now."""
        if (request := current_request()) and not self.host.connected and self._login is None:
            self.host.login_policy.deferred, self._failure = request, None

    async def prepare(self) -> None:
        if self.host.connected and self._login is None:
            return
        if self._failure:
            error, when = self._failure
            if time.monotonic() - when < _PAUSE_AFTER_FAILURE:
                raise error.with_traceback(None)
        # Shielded: moving the cursor must not withdraw a question that the person is answering.
        self._login = self._login or asyncio.create_task(self._log_in(), name="log in to a files host")
        if failure := await asyncio.shield(self._login):
            raise failure

    async def close(self) -> None:
        if login := self._login:
            login.cancel()
            await asyncio.wait([login])
        await self.host.close()
        await self._sftp.close()

    async def _log_in(self) -> SlurmtuiError | None:
        self._failure = None
        self.host.login_policy.forget_old_key_refusal()
        try:
            await self.host.connect()
        except NoShell:
            self.chosen = self._sftp
        except SlurmtuiError as error:
            # One that has answered is worth waiting for. Any other may have a wrong address.
            lost = self._has_answered and isinstance(error, Unreachable)
            failure = LinkLost(error.title, error.detail, error.hint) if lost else error
            self._failure = (failure, time.monotonic())
            return failure
        finally:
            self._login = None
        self._has_answered = True
        return None
