"""Proving who the user is to one host, and saying why that failed."""

import asyncio
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import asyncssh

from slurmtui.base.text import decode, encode
from slurmtui.errors import LoginRefused
from slurmtui.model.question import AnswerKind
from slurmtui.remote.ssh.compat import OfferedKey, is_bug
from slurmtui.remote.ssh.config import DEFAULT_CONNECT_TIMEOUT, Hop
from slurmtui.remote.ssh.failures import AuthLog, LoginFailure, PrompterFailure
from slurmtui.remote.ssh.prompts import SECONDS_FOR_SECOND_FACTOR, LoginPrompts, login_needed
from slurmtui.remote.ssh.user_keys import Identities, Identity


class Authentication(asyncssh.SSHClient):
    """The asyncssh callbacks that authenticate one login, with a timeout on the server's silence.

    An exception in any callback ends the connection, and comes back through `connection_lost`.
    """

    def __init__(self, hop: Hop, identities: Identities, prompts: LoginPrompts) -> None:
        self.began = False
        self.took_answer = False
        self._hop = hop
        self._identities = identities
        self._prompts = prompts
        self._ended = asyncio.Event()
        self._error: Exception | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._silence_timeout = max(hop.connect_timeout, DEFAULT_CONNECT_TIMEOUT)
        self._auth_log = AuthLog(hop, identities.expired, identities.problems)
        self._timeout_pauses = 0
        self._dialogue_tried = False
        self._answer_pending = False

    async def finish(self, deadline: float) -> None:
        """Waits until logged in. The handshake must be over by `deadline`, on the loop's clock."""
        if not self.began:
            self._restart_timeout(deadline - asyncio.get_running_loop().time())
        try:
            await self._ended.wait()
        finally:
            self._end(None)
        if self._error:
            raise self._explain(self._error)

    def on_proxy_output(self, data: bytes) -> None:
        if not (self.began or self._ended.is_set()):
            self._prompts.on_proxy_output(decode(data))
            if self._prompts.silence_timeout:
                self._restart_timeout(self._silence_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(exc or asyncssh.ConnectionLost("Connection closed"))

    def begin_auth(self, username: str) -> None:
        self.began = True
        self._prompts.reached_server()
        self._restart_timeout(self._silence_timeout)

    def auth_completed(self) -> None:
        self._end(None)

    def auth_banner_received(self, msg: str, lang: str) -> None:
        self._auth_log.banner += msg
        self._prompts.on_banner(msg)
        if not self._timeout_pauses:
            self._restart_timeout(self._silence_timeout)

    def step_ended(self, methods: Sequence[str], succeeded: bool) -> None:
        """Handles a step after which the server wants more: either a further factor, or another try."""
        self._auth_log.server_methods = methods
        self._prompts.note_progress()
        if succeeded:
            self._auth_log.key_accepted |= self._auth_log.method == "publickey"
            self._answer_pending = self._dialogue_tried = False
        elif self._answer_pending:
            raise self._auth_log.wrong_answer()

    async def public_key_auth_requested(self) -> OfferedKey | None:
        with self._timeout_paused():
            identity = await self._identities.next()
        if not identity:
            return None
        self._auth_log.method = "publickey"
        self._auth_log.keys_tried.append(identity.name)
        return OfferedKey(identity.blob, functools.partial(self._sign, identity))

    async def password_auth_requested(self) -> str:
        self._auth_log.method = "password"
        return await self._ask("Password:", AnswerKind.SECRET, "")

    def kbdint_auth_requested(self) -> str | None:
        # A server that offers this method may fail it without a question, every time.
        if self._dialogue_tried:
            return None
        self._auth_log.method = "keyboard-interactive"
        self._dialogue_tried = True
        self._prompts.dialogue_began()
        self._silence_timeout = SECONDS_FOR_SECOND_FACTOR
        self._restart_timeout(self._silence_timeout)
        return ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str]:
        # PAM sends its messages as rounds without a prompt. They also go with the next question.
        for text in filter(str.strip, (name, instructions)):
            self._auth_log.server_messages.append(text)
            self._prompts.on_message(text)
        if not prompts:
            self._restart_timeout(self._silence_timeout)
            return []
        shown = self._auth_log.take_server_messages()
        return [
            await self._ask(prompt, AnswerKind.TEXT if echo else AnswerKind.SECRET, shown)
            for prompt, echo in prompts
        ]

    async def _sign(self, identity: Identity, data: bytes, algorithm: bytes) -> bytes:
        # An agent, too, may ask the user first.
        with self._timeout_paused():
            return await self._identities.sign(identity, data, algorithm)

    async def _ask(self, prompt: str, kind: AnswerKind, instructions: str) -> str:
        self._silence_timeout = SECONDS_FOR_SECOND_FACTOR
        try:
            with self._timeout_paused():
                answer = await self._prompts.ask(prompt, kind, instructions)
        except LoginFailure as failure:
            failure.detail = self._auth_log.with_context(failure.detail)
            raise
        except PrompterFailure as failure:
            raise self._auth_log.unanswered(failure) from None
        self.took_answer = self._answer_pending = True
        # asyncssh takes bytes too, and would quote part of a string that is not UTF-8 in its error.
        return cast(str, encode(answer))

    @contextmanager
    def _timeout_paused(self) -> Iterator[None]:
        if self._timer:
            self._timer.cancel()
        self._timeout_pauses += 1
        try:
            with self._prompts.busy():
                yield
        finally:
            self._timeout_pauses -= 1
            if not self._ended.is_set():
                self._restart_timeout(self._silence_timeout)

    def _restart_timeout(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        seconds = max(seconds, self._prompts.silence_timeout)
        self._timer = asyncio.get_running_loop().call_later(seconds, self._end, TimeoutError())

    def _end(self, error: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._ended.is_set():
            self._error = error
            self._ended.set()

    def _explain(self, error: Exception) -> Exception:
        if is_bug(error):
            return error
        out_of_tries = "too many authentication failures" in str(error).lower()
        if out_of_tries or isinstance(error, asyncssh.PermissionDenied):
            if self._answer_pending:
                return self._auth_log.wrong_answer()
            if self._prompts.saw_message:
                return self._auth_log.not_approved("it was refused")
            if self._identities.locked:
                return login_needed(f"{self._identities.locked} needs its passphrase.")
            return self._auth_log.refusal(out_of_tries=out_of_tries)
        if self._prompts.awaiting_answer:
            return LoginFailure(
                LoginRefused,
                "{} closed the connection while waiting for your answer",
                f"{self._hop.host_and_port} closed the connection, so the prompt has expired.",
                "Servers allow about two minutes to log in. Connect again with your password or code ready.",
            )
        if self._prompts.waited_for_user or (self._prompts.took_approval and not self.took_answer):
            return self._auth_log.not_approved(str(error))
        if self.took_answer:
            return self._auth_log.incomplete(str(error))
        if self._auth_log.banner.strip() and not isinstance(error, TimeoutError):
            return asyncssh.ConnectionLost(f"{error}. The server said:\n{self._auth_log.banner.strip()}")
        return error
