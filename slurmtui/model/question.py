"""A login's prompts (password, two-factor code) and messages, and whether the user is there to answer."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import Protocol

from msgspec import Struct

_URL = re.compile(r"https?://[!#-;=?-~]*[\w/=#&%+~-]", re.ASCII)


class AnswerKind(Enum):
    """The kind of answer that a prompt takes."""

    SECRET = "secret"
    TEXT = "text"
    YES_OR_NO = "yes or no"


class Question(Struct, frozen=True):
    """One prompt of a login, such as for a password or a two-factor code."""

    host: str
    """Who is asking, as `user@host`."""
    prompt: str
    kind: AnswerKind = AnswerKind.SECRET
    instructions: str = ""
    target: str = ""
    """The cluster and the hop: `alpha`, or `alpha's jump host gate`."""
    banner: str = ""
    """What the server said before the login's first question."""

    @property
    def sender(self) -> str:
        return _sender(self.target, self.host)


class LoginMessage(Struct, frozen=True):
    """What a server says without asking anything, such as a link to open, before it makes the login wait."""

    host: str
    target: str
    text: str

    @property
    def sender(self) -> str:
        return _sender(self.target, self.host)


def _sender(target: str, host: str) -> str:
    # A cluster that is named by its address would say it twice.
    return target if host in (target, target.rpartition(":")[0]) else f"{target} ({host})".lstrip()


def last_link(text: str) -> str | None:
    """Returns the last URL in the text. A legal notice with its own URLs comes before the login's."""
    links: list[str] = _URL.findall(text)
    return links[-1] if links else None


class Prompter(Protocol):
    """Implemented by each front end, which shows one question at a time."""

    async def ask(self, question: Question) -> str | None:
        """Returns the answer ("yes" to agree), or None if the user declined.

        Raises LoginNeeded where there is nobody to ask.
        """

    def show(self, message: LoginMessage) -> Callable[[], None]:
        """Shows the message without waiting for the user. Returns a function that removes it."""


class UserRequest:
    """A command, a call of the API or a key press, while the user waits for it."""

    def __init__(self, can_answer: Callable[[], bool] = lambda: True) -> None:
        self.can_answer = can_answer
        self.began = time.monotonic()
        self.has_ended = False


_request: ContextVar[UserRequest | None] = ContextVar("the user's request", default=None)


@contextmanager
def attended(can_answer: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Lets logins prompt in this block, and in the tasks that it starts until the block ends.

    Its first login to a host always may. One after a lost connection may only if `can_answer()`.
    The whole policy is in `remote/reconnect.py`.
    """
    request = UserRequest(can_answer)
    token = _request.set(request)
    try:
        yield
    finally:
        request.has_ended = True
        _request.reset(token)


def current_request() -> UserRequest | None:
    request = _request.get()
    return None if request is None or request.has_ended else request
