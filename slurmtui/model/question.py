"""Questions that a login puts to the person."""

from enum import Enum
from typing import Protocol

from msgspec import Struct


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


class Prompter(Protocol):
    """Implemented by each front end, which shows one question at a time."""

    async def ask(self, question: Question) -> str | None:
        """The answer ("yes" to agree), or None if the person declined.

        Raises LoginNeeded where there is nobody to ask.
        """
