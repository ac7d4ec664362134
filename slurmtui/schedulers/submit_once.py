"""Submits exactly once, even if the connection drops, and finds the job by its tag if the answer is lost.

The command runs detached from the connection, and only after making a folder that is named for its tag. What
it prints stays there. So asking again either starts it, or collects the answer of the one that has started.
"""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.errors import (
    ActionFailed,
    ConnectionLost,
    LoginRefused,
    SlurmtuiError,
    TimedOut,
    Uncertain,
    Unreachable,
)
from slurmtui.model.submission import Submission, SubmitResult
from slurmtui.remote.command import SIGNALLED, Command, Result, script
from slurmtui.remote.host import Host
from slurmtui.remote.reconnect import Outage
from slurmtui.timings import timings

Answer = TypeVar("Answer")

LOOKUPS = 4
"""How often to look for a tag. A scheduler too busy to answer a submit may get to it a little later."""
INPUT_FILE = "@slurmtui-input@"
"""A placeholder argument, replaced by the path of a file that holds the command's input."""
DETACH_FUNCTION = """
apart() {
  if command -v setsid >/dev/null; then setsid "$@"; else perl -e 'use POSIX; setsid(); exec @ARGV' "$@"; fi
}
"""
"""A shell function that runs a command in a session of its own, so that it outlives the connection."""

_NEVER_RAN, _NO_RECORD, _NO_ANSWER = 96, 97, 98
_HANGS = "The submit began, but has given no answer"
_EARLIER_ANSWER_TIMEOUT = 5
# A submit that has left no answer for so long went down with its login node.
_PRESUMED_DEAD_AFTER = 3600
_SUBSTITUTE_INPUT_FILE = f"""
for word; do shift; [ "$word" != {INPUT_FILE} ] || word=$input; set -- "$@" "$word"; done
"""
_CLAIM_AND_RUN = """
record=$1 input=$2
shift 2
if mkdir -m 700 "$record"; then
  "$@" <"$input" >"$record/out" 2>"$record/errors"
  echo $? >"$record/ending" && mv "$record/ending" "$record/status"
fi
rm -rf "${input%/*}"
"""
# Through bash where there is one, as dash would strip the job of exported functions such as `module`.
_ONCE = f"""{DETACH_FUNCTION}
records=${{XDG_STATE_HOME:-$HOME/.local/state}}/slurmtui/submits-1
record=$records/$1 name=$2 claim=$3 seconds=$4
shift 4
if [ ! -d "$record" ]; then
  {{ (umask 077; mkdir -p "$records") && folder=$(mktemp -d "$record.XXXXXX") && input=$folder/$name &&
    cat >"$input"; }} 2>/dev/null || {{ rm -rf "${{folder:-$record.none}}"; exit {_NO_RECORD}; }}
  {_SUBSTITUTE_INPUT_FILE}
  apart "${{BASH:-sh}}" -c "$claim" submit "$record" "$input" "$@" </dev/null >/dev/null 2>&1
  [ -d "$record" ] || exit {_NO_RECORD}
  find "$records" -mindepth 1 -maxdepth 1 -mtime +1 -exec rm -rf {{}} + 2>/dev/null
fi
until [ -e "$record/status" ]; do
  [ $((seconds -= 1)) -ge 0 ] || exit {_NO_ANSWER}
  sleep 1
done
cat "$record/status" "$record/out"
cat "$record/errors" >&2
"""
_WITHOUT_A_RECORD = f"""
folder=$(mktemp -d "${{TMPDIR:-/tmp}}/$1.XXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
input=$folder/$2
shift 2
{_SUBSTITUTE_INPUT_FILE}
cat >"$input" && "$@" <"$input"
"""

# The two folders above. Under TMPDIR, only its form distinguishes a tag from any other name.
_INPUT_FOLDER = re.compile(r"/(?:slurmtui/submits-1/([^/]+)|([0-9]{8}-[0-9]{6}-[\w-]+))\.\w{6}/", re.ASCII)

_tried_without_a_record: set[str] = set()


_MAKE_FOLDERS = script("make-log-folders", "xargs -0 mkdir -p --")


class AnswerLost(Uncertain):
    """The submit's answer is lost, so only the scheduler knows whether there is a job."""


class StillRunning(AnswerLost):
    """The command has not ended, so a job that is not there yet may still come."""


class NotTaken(Unreachable):
    """The scheduler is known to have no job with this tag."""


class SentElsewhere(Unreachable):
    """The job was made, but on a cluster that this one's commands do not reach. Asking again is no use."""

    exit_code = 1


def is_refusal(error: SlurmtuiError) -> bool:
    """Whether there surely is no job. Only then may the next try have a new tag."""
    return isinstance(error, NotTaken) or not isinstance(error, Unreachable | LoginRefused)


class SubmitOnce(ABC):
    """One submit, made exactly once. A subclass says how to read the answer, and where to look for a tag."""

    scheduler_name: str
    program: str
    """The command that submits, such as sbatch."""
    longest_request: float = 0
    """Seconds after a lost answer in which no number of lookups proves that there is no job."""
    refusals: tuple[type[SlurmtuiError], ...] = (ActionFailed, NotTaken)
    """What `_parse_answer` raises for an answer which says that no job was made."""

    def __init__(self, host: Host, submission: Submission) -> None:
        self._host = host
        self._submission = submission
        self._age = 0.0
        self._is_late = False
        """Whether an interrupted submit is being looked for. Nothing may then log in."""

    @abstractmethod
    async def _parse_answer(self, answer: Result) -> SubmitResult:
        """Returns the job that the answer names. Raises AnswerLost if it is neither that nor a refusal."""

    @abstractmethod
    async def _look(self) -> tuple[str | None, bool]:
        """Returns the id of the job with our tag, if any, and whether the lookup counts or must be redone."""

    async def _check_ended(self, uncertainty: Uncertain | None) -> None:  # noqa: B027
        """Raises Uncertain if the job may be one that has ended, where `_look` cannot see it."""

    async def send(self, command: Command, file_name: str) -> SubmitResult:
        """Submits and returns the job.

        Raises NotTaken or a refusal if there surely is no job, and Uncertain if there may be one.
        """
        try:
            return await self._parse_answer(
                await run_once(self._host, self._submission.tag, file_name, command)
            )
        except AnswerLost as uncertainty:
            return await self._find_by_tag(uncertainty, LOOKUPS)

    async def find(self, age: float) -> SubmitResult | None:
        """Implements `Scheduler.find_submitted`. It never submits, and never logs in."""
        self._age, self._is_late = age, True
        uncertainty: Uncertain | None = None
        try:
            if answer := await _earlier_answer(self._host, self._submission.tag):
                try:
                    return await self._parse_answer(answer)
                except self.refusals:
                    # An answer that a full disk cut short reads as a refusal.
                    return (await self._search(None, 1))[0]
        except StillRunning as error:
            uncertainty = error if age < _PRESUMED_DEAD_AFTER else uncertain(self._host, error.detail)
        except AnswerLost as error:
            uncertainty = error
        is_recent = uncertainty and not self._may_still_come(uncertainty) and age < 2 * timings().sbatch
        try:
            return await self._find_by_tag(uncertainty, LOOKUPS if is_recent else 1)
        except NotTaken:
            return None

    async def _find_by_tag(self, uncertainty: Uncertain | None, lookups: int) -> SubmitResult:
        """Returns the job with our tag. Raises NotTaken once that many lookups have not found it."""
        submitted, is_sure = await self._search(uncertainty, lookups)
        if submitted:
            return submitted
        detail = uncertainty.detail if uncertainty else ""
        if not is_sure or (uncertainty and self._may_still_come(uncertainty)):
            raise uncertain(self._host, detail)
        await self._check_ended(uncertainty)
        raise NotTaken(
            f"{self._host.name} did not accept the job",
            f"{detail}\n{self.scheduler_name} answers again, and has no job with this submit's tag.".strip(),
            "Submit it again.",
        )

    def _may_still_come(self, uncertainty: Uncertain) -> bool:
        return isinstance(uncertainty, StillRunning) or self._age < self.longest_request

    async def _search(self, uncertainty: Uncertain | None, lookups: int) -> tuple[SubmitResult | None, bool]:
        """Returns the job if found, and whether all the lookups were made. Raises Uncertain if one failed."""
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
                warning = f"{self.program} gave no answer, but {self.scheduler_name} has the job"
                return SubmitResult(self._host.name, job_id, (warning,)), True
            lookups -= counts
            if not lookups or time.monotonic() > deadline or (self._is_late and not counts):
                break
            await asyncio.sleep(timings().submit_lookup_interval)
        if failure:
            raise uncertain(
                self._host, f"{uncertainty.detail if uncertainty else ''}\n{failure.title}".strip()
            )
        return None, not lookups


async def run_once(host: Host, tag: str, file_name: str, command: Command) -> Result:
    """Runs the command at most once for this tag. Raises Uncertain if it may have run but gave no answer."""
    once = _once_command(tag, file_name, command)
    try:
        result = await retry_through_outages(host, lambda: host.run(once))
    except TimedOut:
        raise uncertain(host, _HANGS, StillRunning) from None
    except (Unreachable, LoginRefused) as error:
        raise uncertain(host, error.title) from None
    if result.status == _NO_RECORD:
        # The home folder is full or read-only, so this cannot be asked twice.
        if tag in _tried_without_a_record:
            raise uncertain(
                host, "The first attempt could not write its record in the home folder", AnswerLost
            )
        _tried_without_a_record.add(tag)
        try:
            return await host.run(with_input_file(tag, file_name, command))
        except Unreachable as error:
            raise uncertain(host, error.title, AnswerLost) from None
    return _answer(host, result)


async def _earlier_answer(host: Host, tag: str) -> Result | None:
    """Returns the result of an earlier `run_once` with this tag. Runs nothing, and never logs in.

    None if no record of it is left. One that is still on its way is then prevented from running, so the
    scheduler's own list decides. Raises StillRunning if it has begun and not ended.
    """
    nothing = Command(
        ("sh", "-c", f"exit {_NEVER_RAN}"), timeout=_EARLIER_ANSWER_TIMEOUT, shown=f"look up {tag}"
    )
    result = await host.run(_once_command(tag, "nothing", nothing))
    if result.status == _NO_RECORD:
        return None
    answer = _answer(host, result)
    if result.status:
        raise uncertain(host, result.stderr_text)
    return None if answer.status == _NEVER_RAN else answer


def tag_in_path(text: str) -> str | None:
    """Returns the tag in the path that stood for INPUT_FILE, if the text holds that path."""
    found = _INPUT_FOLDER.search(text)
    return found and (found[1] or found[2])


def _once_command(tag: str, file_name: str, command: Command) -> Command:
    arguments = (tag, file_name, _CLAIM_AND_RUN, int(command.timeout), *command.argv)
    argv = script("submit", _ONCE, *arguments)
    return replace(command, argv=argv, timeout=command.timeout + timings().submit_grace, shown=str(command))


def _answer(host: Host, result: Result) -> Result:
    """Returns the submit command's own result, from the result of `_once_command`."""
    # If what waits for the answer is killed, the submit goes on without it.
    if result.status == _NO_ANSWER or result.status > SIGNALLED:
        raise uncertain(host, _HANGS, StillRunning)
    if result.status:
        return result
    status, _, output = result.stdout.partition(b"\n")
    return Result(int(status) if status.isdigit() else 1, output, result.stderr)


def with_input_file(tag: str, file_name: str, command: Command) -> Command:
    """Returns the command with INPUT_FILE replaced by a temporary file. It keeps no record of the run."""
    argv = script("submit", _WITHOUT_A_RECORD, tag, file_name, *command.argv)
    return replace(command, argv=argv, shown=str(command))


async def retry_through_outages(host: Host, attempt: Callable[[], Awaitable[Answer]]) -> Answer:
    """Returns what `attempt` gives, trying again after a lost connection. It must be safe to do twice."""
    deadline, outage = time.monotonic() + timings().submit_outcome, Outage(longest_pause=5)
    while True:
        try:
            await host.connect()
            return await attempt()
        except Unreachable as error:
            lost = isinstance(error, ConnectionLost | TimedOut) or not host.connected
            if not lost or time.monotonic() > deadline:
                raise
            await asyncio.sleep(outage.failed(error))


def uncertain(host: Host, why: str, kind: type[Uncertain] = Uncertain) -> Uncertain:
    """Returns the error for a submit whose outcome is not known."""
    return kind(
        f"It is not known whether {host.name} accepted the job",
        why,
        f"Check `slurmtui jobs -c {host.name}` before submitting again.",
    )


async def make_log_folders(host: Host, folders: Iterable[str], option: str, *, log_in: bool = True) -> None:
    """Makes the folders, since a scheduler takes a job whose log has no folder and then fails to start it.

    `option` is the one by which a job names its log.
    """
    if not (listing := b"".join(encode(folder) + b"\0" for folder in folders)):
        return
    command = Command(_MAKE_FOLDERS, input=listing, env={"LC_ALL": "C"})
    result = await (retry_through_outages(host, lambda: host.run(command)) if log_in else host.run(command))
    if result.status:
        raise ActionFailed(
            f"The job's log folder cannot be created on {host.name}",
            result.stderr_text,
            f"Without it the job would fail at once. Choose another with {option}.",
        )
