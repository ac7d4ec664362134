"""What a login asks of the person, and what it tells them."""

import re
from collections.abc import Callable
from enum import Enum
from typing import Protocol

from msgspec import Struct

_LINK = re.compile(r"https?://[!#-;=?-~]*[\w/=#&%+~-]", re.ASCII)


class AnswerKind(Enum):
    SECRET = "secret"
    TEXT = "text"
    YES_OR_NO = "yes or no"


class Question(Struct, frozen=True):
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
        return f"{self.target} ({self.host})".lstrip()


class LoginMessage(Struct, frozen=True):
    """What a server says without asking anything, such as a link to open, before it makes the login wait."""

    host: str
    target: str
    text: str

    @property
    def sender(self) -> str:
        return f"{self.target} ({self.host})"


def last_link(text: str) -> str | None:
    """The last, since a legal notice with links of its own comes before the one to log in with."""
    links: list[str] = _LINK.findall(text)
    return links[-1] if links else None


class Prompter(Protocol):
    """Implemented by each front end, which shows one question at a time."""

    async def ask(self, question: Question) -> str | None:
        """The answer ("yes" to agree), or None if the person declined.

        Raises LoginNeeded where there is nobody to ask.
        """

    def show(self, message: LoginMessage) -> Callable[[], None]:
        """Show it without waiting for the person. Returns a function that takes it away again."""
