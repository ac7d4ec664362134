"""Logging in to one host with the system's `ssh`, which then stays as a master."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack, closing

from slurmtui.errors import Unreachable, UsageError
from slurmtui.remote.openssh.askpass import Askpass
from slurmtui.remote.openssh.diagnosis import diagnose
from slurmtui.remote.openssh.dialogue import Dialogue
from slurmtui.remote.openssh.master import Master
from slurmtui.remote.openssh.mux import MasterGone
from slurmtui.remote.openssh.process import MasterProcess, control_socket, private_folder
from slurmtui.remote.openssh.transcript import Transcript
from slurmtui.remote.openssh.user_masters import UserMasters
from slurmtui.remote.ssh.failure import LoginFailure
from slurmtui.remote.ssh.hop import Hop
from slurmtui.remote.ssh.person import SECONDS_FOR_SECOND_FACTOR, Person, login_needed
from slurmtui.remote.ssh.settings import DEFAULT_CONNECT_TIMEOUT


class OpenSshLogins:
    """Remembers which hosts cannot do without a person."""

    def __init__(self, user_masters: UserMasters) -> None:
        self._user_masters = user_masters
        self._need_person: set[Hop] = set()

    async def log_in(self, hop: Hop, jump: Master | None, person: Person) -> Master:
        """Raises LoginFailure or PrompterFailure."""
        if not shutil.which("ssh"):
            raise LoginFailure(
                UsageError,
                "Cannot find ssh to log in to {}",
                'Its config says transport = "openssh", but there is no `ssh` program on PATH.',
                'Install the OpenSSH client, or set transport = "auto".',
            )
        # A jump host, too, may have a master of the user's.
        if master := await self._user_masters.borrow(hop):
            return master
        if not person.may_ask and hop.without_alias() in self._need_person:
            # Merely starting such a login can ring a phone, or count as a failed try.
            raise login_needed(f"{hop.account} takes a password, code, passphrase, touch or approval.")
        attempt = _Attempt(hop, jump, person)
        try:
            master = await attempt.run()
            self._need_person.discard(hop.without_alias())
            return master
        except OSError as error:
            hint = "Check that `ssh -V` works, and that the temporary folder can be written."
            raise LoginFailure(Unreachable, "Cannot start ssh for {}", str(error), hint) from None
        finally:
            if attempt.dialogue.needed_person or person.took_approval:
                self._need_person.add(hop.without_alias())


class _Attempt:
    def __init__(self, hop: Hop, jump: Master | None, person: Person) -> None:
        self._hop = hop
        self._jump = jump
        self._person = person
        self._transcript = Transcript(hop, person)
        self._news = asyncio.Event()
        self.dialogue = Dialogue(person, self._transcript)

    async def run(self) -> Master:
        folder = private_folder()
        async with AsyncExitStack() as on_failure:
            on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
            with closing(Askpass(folder, self._news.set)) as askpass:
                jump_socket = self._jump.path if self._jump else None
                ssh = await MasterProcess.dial(
                    self._hop, jump_socket, folder, askpass.environment, self._hear
                )
                on_failure.push_async_callback(ssh.remove)
                await self._see_through(ssh, askpass, control_socket(folder))
            self._person.clear()
            master = Master(self._hop, control_socket(folder), self._jump)
            on_failure.push_async_callback(master.close)
            try:
                await master.attach()
            except MasterGone:
                raise await self._gave_up(ssh) from None
            on_failure.pop_all()
        ssh.stop_reporting()
        master.watch(ssh.remove)
        return master

    def _hear(self, log: bytes) -> None:
        self._transcript.feed(log)
        self._news.set()

    async def _see_through(self, ssh: MasterProcess, askpass: Askpass, socket: str) -> None:
        # The socket appears once ssh is logged in, and more of its log always follows.
        while not os.path.exists(socket):
            self._news.clear()
            self.dialogue.raise_if_rejected()
            if ssh.exited:
                raise await self._gave_up(ssh)
            if call := await askpass.next_call():
                await self.dialogue.take(call)
                continue
            try:
                async with asyncio.timeout(max(self._patience, self._person.patience)):
                    await self._news.wait()
            except TimeoutError:
                raise await self._failure(timed_out=True) from None

    @property
    def _patience(self) -> float:
        if self._transcript.may_wait_for_person:
            return SECONDS_FOR_SECOND_FACTOR
        if self._transcript.authenticating:
            return max(self._hop.connect_timeout, DEFAULT_CONNECT_TIMEOUT)
        # Longer than ssh's own limit, at which it goes on to the host's next address.
        return self._hop.connect_timeout + 1

    async def _gave_up(self, ssh: MasterProcess) -> LoginFailure:
        await ssh.last_words()
        self.dialogue.raise_if_rejected()
        return await self._failure(timed_out=False)

    async def _failure(self, *, timed_out: bool) -> LoginFailure:
        return await diagnose(
            self._hop, self._transcript, self._person, answered=self.dialogue.answered, timed_out=timed_out
        )
