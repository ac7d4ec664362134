"""Putting the questions of one `ssh` to the person."""

import re

from slurmtui.errors import LoginRefused
from slurmtui.model.question import AnswerKind
from slurmtui.remote.openssh.askpass import Call
from slurmtui.remote.openssh.transcript import Transcript
from slurmtui.remote.ssh import host_key_failures
from slurmtui.remote.ssh.failure import LoginFailure, PrompterFailure
from slurmtui.remote.ssh.person import Person, login_needed

# ssh puts this before a prompt of the server's, which therefore cannot pass for one of ssh's own.
_SENDER = re.compile(r"\(\S+@\S+\) ")


class Dialogue:
    def __init__(self, person: Person, transcript: Transcript) -> None:
        self.needed_person = False
        """Whether the next login will need one too, as it will not for a host key."""
        self.answered = False
        self._person = person
        self._transcript = transcript
        self._last_prompt = ""

    async def take(self, call: Call) -> None:
        """Raises LoginFailure or PrompterFailure, and then ssh gets no answer at all."""
        if call.is_notice:
            self._take_notice(call.prompt)
        elif call.is_confirmation:
            agreed = await self._person.ask(call.prompt, AnswerKind.YES_OR_NO) == "yes"
            call.answer("yes" if agreed else "no")
        elif not _SENDER.match(call.prompt) and "continue connecting (yes/no" in call.prompt:
            await self._confirm_host_key(call.prompt)
            call.answer("yes")
        else:
            call.answer(await self._ask_secret(call.prompt))

    def raise_if_rejected(self) -> None:
        if self._transcript.rejected == "answer":
            raise self._transcript.evidence.wrong_answer()
        if self._transcript.rejected == "passphrase":
            raise LoginFailure(
                LoginRefused,
                "The key for {} was not unlocked",
                f"ssh did not accept the answer to: {self._last_prompt.strip()}",
                "Connect again to retry, or load the key with ssh-add.",
            )

    def _take_notice(self, notice: str) -> None:
        """Such as a hardware key's wish to be touched."""
        self.needed_person = self._transcript.may_wait_for_person = True
        if not self._person.may_ask:
            raise login_needed(notice)
        self._person.hear_message(notice)

    async def _confirm_host_key(self, text: str) -> None:
        description, _, prompt = text.rpartition("\n")
        if not self._person.may_ask:
            raise login_needed(f"{description}\nThat key is not in known_hosts.")
        if await self._person.ask(prompt, AnswerKind.YES_OR_NO, description) != "yes":
            raise host_key_failures.declined(description)

    async def _ask_secret(self, prompt: str) -> str:
        transcript, evidence = self._transcript, self._transcript.evidence
        self.needed_person = transcript.may_wait_for_person = True
        # The ssh of a ProxyCommand keeps no log for us, and shows a wrong answer only by asking again.
        if not transcript.reached_server and prompt == self._last_prompt:
            raise evidence.wrong_answer()
        self._last_prompt = prompt
        if transcript.reached_server and (sender := _SENDER.match(prompt)):
            prompt = prompt[sender.end() :]
        try:
            answer = await self._person.ask(prompt, AnswerKind.SECRET, evidence.take_notices())
        except LoginFailure as failure:
            if evidence.method != "publickey":
                failure.detail = evidence.after(failure.detail)
            raise
        except PrompterFailure as failure:
            raise evidence.unanswered(failure) from None
        if evidence.method != "publickey":
            self.answered, transcript.pending = True, "answer"
        else:
            transcript.pending = "passphrase"
        return answer
