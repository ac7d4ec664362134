"""Submits once, and finds the job by its tag if the answer is lost. A submit is never sent again."""

import asyncio
import time
from abc import ABC, abstractmethod

from slurmtui.errors import ActionFailed, SlurmtuiError, Uncertain, Unreachable
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import Command, Result
from slurmtui.remote.host import Host
from slurmtui.schedulers.once import AnswerLost, NotTaken, StillRunning, answer_to, run_once, uncertain
from slurmtui.timings import timings

LOOKS = 4
"""A scheduler that was too busy to answer a submit may get to its request a little later."""
# A submit that has left no answer for so long went down with its login node.
_SURELY_DEAD_AFTER = 3600


class SubmitOnce(ABC):
    """One submission. A scheduler says how to read the answer, and where to look for a tag."""

    scheduler_name: str
    program: str
    """The one that submits."""
    longest_request: float = 0
    """Seconds after a lost answer in which no number of looks proves that there is no job."""
    refusals: tuple[type[SlurmtuiError], ...] = (ActionFailed, NotTaken)
    """What `_receipt` raises for an answer which says that no job was made."""

    def __init__(self, host: Host, submission: Submission) -> None:
        self._host = host
        self._submission = submission
        self._age = 0.0
        self._is_late = False
        """Whether an interrupted submit is being looked for. Nothing may then log in."""

    @abstractmethod
    async def _receipt(self, answer: Result) -> Receipt:
        """The job that the program's answer names. Raises AnswerLost if it is neither that nor a refusal."""

    @abstractmethod
    async def _look(self) -> tuple[str | None, bool]:
        """The id of the job with our tag, if any, and whether the look counts or must be redone."""

    async def _check_ended(self, doubt: Uncertain | None) -> None:  # noqa: B027
        """Raises Uncertain if the job may be one that has ended, where `_look` cannot see it."""

    async def send(self, command: Command, file_name: str) -> Receipt:
        """Raises NotTaken or a refusal if there surely is no job, and Uncertain if there may be one."""
        try:
            return await self._receipt(await run_once(self._host, self._submission.tag, file_name, command))
        except AnswerLost as doubt:
            return await self._find_by_tag(doubt, LOOKS)

    async def find(self, age: float) -> Receipt | None:
        """As `Scheduler.find_submitted`. It never submits, and never logs in."""
        self._age, self._is_late = age, True
        doubt: Uncertain | None = None
        try:
            if answer := await answer_to(self._host, self._submission.tag):
                try:
                    return await self._receipt(answer)
                except self.refusals:
                    # An answer that a full disk cut short reads as a refusal.
                    return (await self._search(None, 1))[0]
        except StillRunning as error:
            doubt = error if age < _SURELY_DEAD_AFTER else uncertain(self._host, error.detail)
        except AnswerLost as error:
            doubt = error
        is_recent = doubt and not self._may_still_come(doubt) and age < 2 * timings().sbatch
        try:
            return await self._find_by_tag(doubt, LOOKS if is_recent else 1)
        except NotTaken:
            return None

    async def _find_by_tag(self, doubt: Uncertain | None, looks: int) -> Receipt:
        """Raises NotTaken once so many looks have shown that there is no such job."""
        receipt, is_sure = await self._search(doubt, looks)
        if receipt:
            return receipt
        said = doubt.detail if doubt else ""
        if not is_sure or (doubt and self._may_still_come(doubt)):
            raise uncertain(self._host, said)
        await self._check_ended(doubt)
        raise NotTaken(
            f"{self._host.name} did not take the job",
            f"{said}\n{self.scheduler_name} answers again, and has no job with this submit's tag.".strip(),
            "Submit it again.",
        )

    def _may_still_come(self, doubt: Uncertain) -> bool:
        return isinstance(doubt, StillRunning) or self._age < self.longest_request

    async def _search(self, doubt: Uncertain | None, looks: int) -> tuple[Receipt | None, bool]:
        """The job if it shows, and whether all the looks were had. Raises Uncertain if one of them failed."""
        deadline, failure = time.monotonic() + timings().submit_outcome, None
        while True:
            try:
                job_id, counts = await self._look()
            except SlurmtuiError as error:
                job_id, counts, failure = None, True, error
                # Only a scheduler that is slow to answer is worth another try. A login is not.
                if self._is_late or not (isinstance(error, Unreachable) and self._host.connected):
                    break
            if job_id:
                notice = f"{self.program} gave no answer, but {self.scheduler_name} has the job"
                return Receipt(self._host.name, job_id, (notice,)), True
            looks -= counts
            if not looks or time.monotonic() > deadline or (self._is_late and not counts):
                break
            await asyncio.sleep(timings().between_looks_for_a_submit)
        if failure:
            raise uncertain(self._host, f"{doubt.detail if doubt else ''}\n{failure.title}".strip())
        return None, not looks
