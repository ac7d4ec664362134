"""Files on an SSH host, be it the login node or a separate files host.

The shell is preferred to SFTP. A listing with link targets, or a size with a range of bytes, is one round
trip instead of three or four, and it works where SFTP is forbidden or broken by a start-up file. SFTP also
takes a session beside the shells, and so fails under `MaxSessions 1`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from slurmtui.errors import ConnectionLost, SlurmtuiError, Unreachable
from slurmtui.model.files import FileChunk, FileEntry, FolderSize, Tree
from slurmtui.model.question import UserRequest, current_request
from slurmtui.remote.files.access import Files
from slurmtui.remote.files.sftp.files import SftpFiles
from slurmtui.remote.files.shell import ShellFiles, ToolsMissing
from slurmtui.remote.files.writing import Answer, Inspector, Writer
from slurmtui.remote.host import Host, NoShell
from slurmtui.remote.reconnect import Outage
from slurmtui.remote.shell import Sink

_Result = TypeVar("_Result")


class ChosenFiles:
    """`Files` through the shell, or through the fallback once the host turns out to lack the GNU tools."""

    def __init__(self, shell: ShellFiles, fallback: Files) -> None:
        self.chosen: Files = shell
        self._fallback = fallback

    async def stat(self, path: str) -> FileEntry:
        return await self._use(lambda files: files.stat(path))

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        return await self._use(lambda files: files.stat_many(paths))

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        return await self._use(lambda files: files.inspect(question))

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        return await self._use(lambda files: files.list(folder, limit))

    async def measure(self, folder: str) -> FolderSize:
        return await self._use(lambda files: files.measure(folder))

    async def walk(self, folder: str) -> Tree:
        return await self._use(lambda files: files.walk(folder))

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        return await self._use(lambda files: files.read(path, offset, length))

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        await self._use(lambda files: files.copy(path, offset, length, sink))

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        return await self._use(lambda files: files.read_many(folder, names))

    async def checksum(self, path: str, span: range) -> str | None:
        return await self._use(lambda files: files.checksum(path, span))

    async def writer(self) -> Writer:
        return await self._use(lambda files: files.writer())

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        return await self._use(lambda files: files.search(path, pattern, span, last=last))

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        return await self._use(lambda files: files.find_named(folder, texts, depth))

    async def prepare(self) -> None:
        """Runs before each use."""

    async def _use(self, action: Callable[[Files], Awaitable[_Result]]) -> _Result:
        await self.prepare()
        try:
            return await action(self.chosen)
        except ToolsMissing:
            self.chosen = self._fallback
        return await action(self.chosen)


class OtherHostFiles(ChosenFiles):
    """Files on another machine than the scheduler's, such as a transfer node.

    It logs in only when a file is needed, so that listing jobs costs no second login. While the host
    is out of reach, each use between two tries fails at once.
    """

    def __init__(self, host: Host, sftp: SftpFiles) -> None:
        super().__init__(ShellFiles(host), sftp)
        self.host = host
        self._sftp = sftp
        # Starting the program is the request for the first login.
        host.login_policy.next_login_request = UserRequest()
        self._has_answered = False
        self._login: asyncio.Task[SlurmtuiError | None] | None = None
        self._start_over()

    def expect_use(self) -> None:
        """Lets the next use try a login of its own, which may prompt if the user is asking now."""
        self._start_over()
        if (request := current_request()) and not self.host.connected and self._login is None:
            self.host.login_policy.next_login_request = request

    def _start_over(self) -> None:
        # The pauses are short, as the user may be browsing.
        self._outage = Outage(longest_pause=3)
        self._earlier_login = self._login

    async def prepare(self) -> None:
        if self._login and self._login is self._earlier_login:
            # Its failure does not count for this use, but `close` ends both.
            await asyncio.shield(self._login)
        if self.host.connected and self._has_answered and self._login is None:
            return
        self._outage.raise_if_pausing()
        # Shielded: moving the cursor must not withdraw a question that the user is answering.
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
            failure = ConnectionLost(error.title, error.detail, error.hint) if self._has_answered else error
            outage.failed(failure)
            return failure
        except SlurmtuiError as error:
            return error
        finally:
            self._login = None
        self._has_answered = True
        outage.end()
        return None
