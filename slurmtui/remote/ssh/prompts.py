"""The prompts and server messages of one login, and the guess at whether it waits for a two-factor push."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slurmtui.errors import LoginNeeded, LoginRefused
from slurmtui.model.question import AnswerKind, LoginMessage, Prompter, Question, last_link
from slurmtui.remote.ssh.config import Hop
from slurmtui.remote.ssh.failures import LoginFailure, PrompterFailure

# The server may be waiting for a tap on the user's phone.
SECONDS_FOR_SECOND_FACTOR = 120
# As long as a device code usually lasts.
_SECONDS_FOR_BROWSER = 900
# Text is shown once the server falls silent, so that a login that just goes on bothers nobody.
_SILENCE_AFTER_MESSAGE = 0.5
_SILENCE_AFTER_BANNER = 1.5
# Or once it has waited this long, as a server may print a dot for each look at the login's state.
_LONGEST_DELAY = 3
# Nobody picks up a phone and taps in less.
_QUICKEST_APPROVAL = 2.5
_LONGEST_TEXT = 16_000


class LoginPrompts:
    """Puts one login's prompts to the user, and shows what the server says while it waits."""

    def __init__(
        self,
        prompter: Prompter,
        hop: Hop,
        target: str,
        *,
        may_ask: bool,
        usual_banner: str,
        usual_from_proxy: str,
    ) -> None:
        """`usual_banner` is one after which this host has let the user straight in.

        `usual_from_proxy` is what its ProxyCommand printed at the last login.
        """
        self.may_ask = may_ask
        self.awaiting_answer = False
        """Whether a prompt is unanswered. It stays set when the question is withdrawn."""
        self.took_answer = False
        self.banner = ""
        self.saw_text = False
        self.saw_message = False
        """Whether the server has waited after a message, as it does for a push or a browser login."""
        self.from_proxy = ""
        self._prompter = prompter
        self._hop = hop
        self._target = target
        self._usual_banner = usual_banner
        self._usual_from_proxy = usual_from_proxy
        self._waits_for_proxy = False
        self._approval_from = self._show_by = math.inf
        self._banner_was_given = False
        self._messages = ""
        self._unshown = ""
        self._has_unshown_message = False
        self._is_busy = False
        self._timer: asyncio.TimerHandle | None = None
        self._shown: list[Callable[[], None]] = []

    @property
    def silence_timeout(self) -> float:
        """Seconds for which the server may be silent, because of what it has said."""
        if self._waits_for_proxy:
            return _SECONDS_FOR_BROWSER
        server_text = self._messages + ("" if self._ignores_banner else self.banner)
        return (
            _SECONDS_FOR_BROWSER
            if last_link(server_text)
            else SECONDS_FOR_SECOND_FACTOR
            if server_text.strip()
            else 0
        )

    @property
    def waited_for_user(self) -> bool:
        """Whether the server's silence was a wait for the user, and so no fault of the network."""
        has_new_link = self.banner != self._usual_banner and last_link(self.banner) is not None
        return self.saw_message or (self.saw_text and has_new_link)

    @property
    def took_approval(self) -> bool:
        """Whether the login has waited as for a push or a link, in PAM or after an unusual banner."""
        return self.saw_message or time.monotonic() - self._approval_from > _QUICKEST_APPROVAL

    def dialogue_began(self) -> None:
        """Records that keyboard-interactive has begun, after which the server's PAM may send a push."""
        self._approval_from = min(self._approval_from, time.monotonic())

    def on_proxy_output(self, text: str) -> None:
        """Takes what a ProxyCommand prints before it gets through. Without a URL, that is only its log."""
        self.from_proxy = (self.from_proxy + text)[-_LONGEST_TEXT:]
        if self._waits_for_proxy:
            self._queue_text(text)
        # A link to log in with is new each time.
        elif (link := last_link(text)) and (self.may_ask or link not in self._usual_from_proxy):
            self._waits_for_proxy = True
            self._queue_text(self.from_proxy)

    def reached_server(self) -> None:
        self._waits_for_proxy = False
        self.clear()

    def on_banner(self, text: str) -> None:
        self.banner = (self.banner + text)[-_LONGEST_TEXT:]
        self._queue_text(text)

    def on_message(self, text: str) -> None:
        self._messages = f"{self._messages}{text}\n"[-_LONGEST_TEXT:]
        self._has_unshown_message = True
        self._queue_text(f"{text}\n" if self._unshown[-1:] in ("", "\n") else f"\n{text}\n")

    def note_progress(self) -> None:
        """Restarts the timer that shows pending text once the server falls silent."""
        if self._timer:
            self._timer.cancel()
        if self._is_busy or not self._unshown.strip():
            self._show_by = math.inf
            return
        silence = _SILENCE_AFTER_MESSAGE if self._has_unshown_message else _SILENCE_AFTER_BANNER
        if self._has_unshown_message or self._waits_for_proxy:
            self._show_by = min(self._show_by, time.monotonic() + _LONGEST_DELAY)
        elif self._ignores_banner:
            return
        delay = min(silence, self._show_by - time.monotonic())
        self._timer = asyncio.get_running_loop().call_later(delay, self._show)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Marks a block in which the server waits for us, so that its silence shows nothing."""
        before, self._is_busy = self._is_busy, True
        self.note_progress()
        try:
            yield
        finally:
            self._is_busy = before
            self.note_progress()

    def clear(self) -> None:
        """Removes the messages that are shown, and drops those that were about to be."""
        self._unshown, self._has_unshown_message = "", False
        self.note_progress()
        while self._shown:
            self._shown.pop()()

    async def ask(self, prompt: str, kind: AnswerKind = AnswerKind.SECRET, instructions: str = "") -> str:
        if not self.may_ask:
            raise login_needed(f"{self._hop.account} asks: {prompt.strip()}")
        banner = "" if self._banner_was_given else self.banner.strip("\r\n")
        self._banner_was_given = bool(self.banner)
        # Older servers put their messages into the prompt.
        self._messages += f"{last_link(prompt) or ''}\n"
        self.clear()
        self.awaiting_answer = True
        try:
            with self.busy():
                question = Question(self._hop.account, prompt, kind, instructions, self._target, banner)
                answer = await self._prompter.ask(question)
        except Exception as error:
            raise PrompterFailure(error) from None
        self.awaiting_answer = False
        self.took_answer |= kind is not AnswerKind.YES_OR_NO
        if answer is None and kind is not AnswerKind.YES_OR_NO:
            raise LoginFailure(
                LoginRefused,
                "The login to {} was cancelled",
                f"{self._hop.account} asked: {prompt.strip()}",
                "Connect again to answer.",
            )
        return answer or ""

    @property
    def _ignores_banner(self) -> bool:
        return not self.may_ask and self.banner == self._usual_banner

    def _queue_text(self, text: str) -> None:
        self._unshown = (self._unshown + text)[-_LONGEST_TEXT:]
        self.note_progress()

    def _show(self) -> None:
        message = LoginMessage(self._hop.account, self._target, self._unshown.strip("\r\n"))
        self.saw_text |= not self._waits_for_proxy
        if not self._waits_for_proxy and self.banner != self._usual_banner:
            self._approval_from = min(self._approval_from, time.monotonic() - _SILENCE_AFTER_BANNER)
        self._show_by = math.inf
        self.saw_message |= self._has_unshown_message
        self._unshown, self._has_unshown_message = "", False
        self._shown.append(self._prompter.show(message))


def login_needed(reason: str) -> LoginFailure:
    """Returns the failure for a login that needs the user, but may not prompt."""
    hint = "Connect again to answer, or run `slurmtui login`."
    return LoginFailure(LoginNeeded, "Logging in to {} needs your input", reason, hint)
