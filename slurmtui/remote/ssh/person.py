"""Whoever answers the questions of one login."""

from slurmtui.errors import LoginNeeded, LoginRefused
from slurmtui.model.question import AnswerKind, Prompter, Question
from slurmtui.remote.ssh.failure import LoginFailure, PrompterFailure
from slurmtui.remote.ssh.hop import Hop

# The server may be waiting for a tap on the person's phone.
SECONDS_FOR_SECOND_FACTOR = 120


class Person:
    def __init__(self, prompter: Prompter, hop: Hop, *, may_ask: bool) -> None:
        self.may_ask = may_ask
        self.owes_answer = False
        """Stays set when a question is withdrawn."""
        self._prompter = prompter
        self._hop = hop

    async def ask(self, prompt: str, kind: AnswerKind = AnswerKind.SECRET, instructions: str = "") -> str:
        if not self.may_ask:
            raise login_needed(f"{self._hop.account} asks: {prompt.strip()}")
        self.owes_answer = True
        try:
            answer = await self._prompter.ask(Question(self._hop.account, prompt, kind, instructions))
        except Exception as error:
            raise PrompterFailure(error) from None
        self.owes_answer = False
        if answer is None and kind is not AnswerKind.YES_OR_NO:
            raise LoginFailure(
                LoginRefused,
                "The login to {} was cancelled",
                f"{self._hop.account} asked: {prompt.strip()}",
                "Connect again to answer.",
            )
        return answer or ""


def login_needed(reason: str) -> LoginFailure:
    return LoginFailure(LoginNeeded, "Logging in to {} needs you", reason, "Connect again to answer.")
