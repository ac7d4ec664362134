"""The reconnect policy: when a login may prompt the user, and when it is tried again.

A login prompts for a password or passphrase, a one-time code, a two-factor push, a browser link or trust
in a host key. Unanswered prompts lock accounts, so it may prompt only inside `attended()` of
`model/question.py`. That is entered

- around a command other than `watch`, and around each call of the Python API;
- in the app, around what a key has started and waits for, such as a cancel, a submit or a shell;
- by the poller, for one login: at the start, after `r`, and in `watch` as docs/connecting.md says.

Anywhere else a login that needs the user raises LoginNeeded. If the last login to that host prompted, the
transport raises it without dialling, since merely starting such a login can ring a phone. A push cannot be
seen, so `ssh/prompts.py` infers it from how long the server waited.

A login that was refused, or never approved, is repeated only for a request that the user makes afterwards.
Only a files host that refused the key is also tried after a long pause, since `watch` never asks for one.
A login that another slurmtui shares is used whatever went before, since that asks nothing of the server.

A host that is merely out of reach is tried again after the growing pauses of an `Outage`.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from slurmtui.base.backoff import backoff
from slurmtui.errors import KeyRefused, LoginNeeded, LoginRefused, Unreachable
from slurmtui.model.question import UserRequest, current_request
from slurmtui.timings import timings

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30

Answer = TypeVar("Answer")


class LoginPolicy:
    """Decides for each login to one host whether it is tried, and whether it may prompt."""

    def __init__(self) -> None:
        self.next_login_request: UserRequest | None = None
        """For a files host, which logs in when first needed: the request that its next login is for."""
        self._logged_in_for: UserRequest | None = None
        self._refusal: LoginRefused | None = None
        self._refused_at = -math.inf

    @property
    def was_refused(self) -> bool:
        """Whether the last login was refused, or needs the user."""
        return self._refusal is not None

    async def log_in(
        self, dial: Callable[[bool], Awaitable[None]], borrow: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """Calls `dial` with whether it may prompt. Else raises the last refusal, unless it can `borrow`."""
        request, self.next_login_request = current_request() or self.next_login_request, None
        may_prompt = request is not None and (request is not self._logged_in_for or request.can_answer())
        if self._refusal and not (request and may_prompt and request.began > self._refused_at):
            if not (borrow and await borrow()):
                raise self._refusal.with_traceback(None)
            self._refusal = None
            return
        self._refusal = None
        try:
            await dial(may_prompt)
        except LoginRefused as error:
            self._refusal = error
            # If the user was not asked, any request may go on to ask them.
            was_not_asked = isinstance(error, LoginNeeded) and not may_prompt
            self._refused_at = -math.inf if was_not_asked else time.monotonic()
            raise
        self._logged_in_for = request

    def forget_old_key_refusal(self) -> None:
        """Lets the next login be tried, as a certificate may have been renewed since."""
        is_old = time.monotonic() - self._refused_at > timings().refused_key
        if is_old and isinstance(self._refusal, KeyRefused):
            self._refusal = None


def reconnect_pause(failures: int) -> float:
    """Returns the seconds before the next try at a host that is out of reach."""
    return backoff(failures, _FIRST_PAUSE, _LONGEST_PAUSE)


class Outage:
    """The back-off between tries at a host that is out of reach. A refused login is never retried."""

    def __init__(
        self,
        warn: Callable[[str], None] = lambda _: None,
        *,
        first_pause: float = _FIRST_PAUSE,
        longest_pause: float = _LONGEST_PAUSE,
    ) -> None:
        self._warn = warn
        self._pauses = first_pause, longest_pause
        self.failures = 0
        self._error: Unreachable | None = None
        self._next_try = -math.inf

    def failed(self, error: Unreachable) -> float:
        """Returns the seconds before the next try. The user is told of the first failure."""
        if not self.failures:
            self._warn(f"{error.title}; trying again")
        self.failures += 1
        pause = backoff(self.failures, *self._pauses)
        self._error, self._next_try = error, time.monotonic() + pause
        return pause

    @asynccontextmanager
    async def ride_out(self, kind: type[Unreachable] = Unreachable) -> AsyncIterator[None]:
        """Wraps one try of a loop. On this kind of error it pauses, and goes on."""
        try:
            yield
        except kind as error:
            await asyncio.sleep(self.failed(error))

    async def retry(
        self, attempt: Callable[[], Awaitable[Answer]], kind: type[Unreachable] = Unreachable
    ) -> Answer:
        """Returns the result of the first attempt that does not fail with this kind of error."""
        while True:
            async with self.ride_out(kind):
                return await attempt()

    def raise_if_pausing(self) -> None:
        """Raises the last failure until the next try is due, for a caller that should not wait."""
        if self._error and time.monotonic() < self._next_try:
            raise self._error.with_traceback(None)

    def end(self) -> None:
        self.failures, self._error = 0, None
