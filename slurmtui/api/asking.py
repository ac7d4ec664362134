"""Puts a login's questions to the program's callback. With none, the login fails at once."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable

from slurmtui.api.records import LoginMessage, Question
from slurmtui.base.text import printable_lines
from slurmtui.errors import HostKeyNotTrusted, LoginNeeded, UsageError
from slurmtui.model import question as login


class CallbackPrompter:
    def __init__(
        self,
        callback: Callable[[Question], Awaitable[str | None]] | None,
        show: Callable[[LoginMessage], object] | None,
    ) -> None:
        if inspect.iscoroutinefunction(show):
            raise UsageError("show is an async function", hint="Write it with `def`: nothing waits for it.")
        self._callback = callback
        self._show = show
        self._one_at_a_time = asyncio.Lock()

    def show(self, message: login.LoginMessage) -> Callable[[], None]:
        text, log = printable_lines(message.text), logging.getLogger("slurmtui")
        try:
            if self._show:
                self._show(LoginMessage(host=message.host, target=message.target, text=text))
            else:
                log.warning("Logging in to %s:\n%s", message.sender, text)
        except Exception:
            log.exception("show failed on this message from %s:\n%s", message.sender, text)
        return lambda: None

    async def ask(self, question: login.Question) -> str | None:
        is_yes_or_no = question.kind is login.AnswerKind.YES_OR_NO
        shown = Question(
            host=question.host,
            prompt=printable_lines(question.prompt),
            instructions=printable_lines(question.instructions),
            kind=question.kind.value,
            target=question.target,
            banner=printable_lines(question.banner),
        )
        if self._callback is None:
            raise _nobody_to_ask(shown)
        async with self._one_at_a_time:
            pending = self._callback(shown)
            if not isinstance(pending, Awaitable):
                raise UsageError(
                    "ask is not an async function", hint="Write it with `async def`, or use Client."
                )
            answer = await pending
        if not isinstance(answer, str | None):
            hint = 'Return the answer as text, "yes" to agree, or None to decline.'
            raise UsageError(f"ask returned a {type(answer).__name__}", hint=hint)
        if answer is not None and is_yes_or_no:
            return "yes" if answer.strip().lower() in ("y", "yes") else None
        return answer


def _nobody_to_ask(question: Question) -> HostKeyNotTrusted | LoginNeeded:
    if question.kind == "yes or no" and "SHA256:" in question.instructions:
        return HostKeyNotTrusted(
            f"The host key of {question.host} is unknown",
            question.instructions,
            "Add the key that the cluster publishes to known_hosts, or give the client an ask callback.",
        )
    return LoginNeeded(
        f"{question.target} ({question.host}) asks a question, and there is nobody to answer it",
        f"{question.instructions}\n{question.prompt}".strip(),
        "To answer it, give the client an ask callback.",
    )
