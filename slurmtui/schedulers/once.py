"""Runs a command that submits, exactly once, however often the link drops.

The command runs apart from the connection, and only after making a folder that is named for its tag. What it
prints stays there. So asking again either starts it, or collects the answer of the one that has started.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from slurmtui.errors import LinkLost, LoginRefused, SlurmtuiError, TimedOut, Uncertain, Unreachable
from slurmtui.remote.command import SIGNALLED, Command, Result, script
from slurmtui.remote.host import Host
from slurmtui.remote.reconnect import Outage
from slurmtui.timings import timings

Answer = TypeVar("Answer")

INPUT_FILE = "@slurmtui-input@"
"""As an argument, it stands for a file that holds the command's input."""
APART = """
apart() {
  if command -v setsid >/dev/null; then setsid "$@"; else perl -e 'use POSIX; setsid(); exec @ARGV' "$@"; fi
}
"""

_NEVER_RAN, _NO_RECORD, _NO_ANSWER = 96, 97, 98
_HANGS = "The submit began, but has given no answer"
_WAIT_FOR_AN_OLD_ANSWER = 5
_FILE_IN_PLACE = f"""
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
_ONCE = f"""{APART}
records=${{XDG_STATE_HOME:-$HOME/.local/state}}/slurmtui/submits-1
record=$records/$1 name=$2 claim=$3 seconds=$4
shift 4
if [ ! -d "$record" ]; then
  {{ (umask 077; mkdir -p "$records") && folder=$(mktemp -d "$record.XXXXXX") && input=$folder/$name &&
    cat >"$input"; }} 2>/dev/null || {{ rm -rf "${{folder:-$record.none}}"; exit {_NO_RECORD}; }}
  {_FILE_IN_PLACE}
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
{_FILE_IN_PLACE}
cat >"$input" && "$@" <"$input"
"""

# The two folders above. Under TMPDIR, only its form tells a tag from any other name.
_INPUT_FOLDER = re.compile(r"/(?:slurmtui/submits-1/([^/]+)|([0-9]{8}-[0-9]{6}-[\w-]+))\.\w{6}/", re.ASCII)


class AnswerLost(Uncertain):
    """Only the scheduler can now tell whether there is a job."""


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


_tried_without_a_record: set[str] = set()


async def run_once(host: Host, tag: str, file_name: str, command: Command) -> Result:
    """Raises Uncertain if it may have run and its answer cannot be had."""
    guarded = _guarded(tag, file_name, command)
    try:
        result = await through_outages(host, lambda: host.run(guarded))
    except TimedOut:
        raise uncertain(host, _HANGS, StillRunning) from None
    except (Unreachable, LoginRefused) as error:
        raise uncertain(host, error.title) from None
    if result.status == _NO_RECORD:
        # The home folder is full or read-only, so this cannot be asked twice.
        if tag in _tried_without_a_record:
            raise uncertain(host, "The first try could keep no record in the home folder", AnswerLost)
        _tried_without_a_record.add(tag)
        try:
            return await host.run(with_input_file(tag, file_name, command))
        except Unreachable as error:
            raise uncertain(host, error.title, AnswerLost) from None
    return _answer(host, result)


async def answer_to(host: Host, tag: str) -> Result | None:
    """What an earlier `run_once` with this tag gave. Runs nothing, and never logs in.

    None if no record of it is left. One that is still on its way is then shut out, so the scheduler's own
    list has the last word. Raises StillRunning if it has begun and not ended.
    """
    nothing = Command(
        ("sh", "-c", f"exit {_NEVER_RAN}"), timeout=_WAIT_FOR_AN_OLD_ANSWER, shown=f"look up {tag}"
    )
    result = await host.run(_guarded(tag, "nothing", nothing))
    if result.status == _NO_RECORD:
        return None
    answer = _answer(host, result)
    if result.status:
        raise uncertain(host, result.complaint)
    return None if answer.status == _NEVER_RAN else answer


def tag_in_path(text: str) -> str | None:
    """The tag in the path that stood for INPUT_FILE, if the text holds that path."""
    found = _INPUT_FOLDER.search(text)
    return found and (found[1] or found[2])


def _guarded(tag: str, file_name: str, command: Command) -> Command:
    arguments = (tag, file_name, _CLAIM_AND_RUN, int(command.timeout), *command.argv)
    argv = script("submit", _ONCE, *arguments)
    return replace(command, argv=argv, timeout=command.timeout + timings().submit_grace, shown=str(command))


def _answer(host: Host, result: Result) -> Result:
    # If what waits for the answer is killed, the submit goes on without it.
    if result.status == _NO_ANSWER or result.status > SIGNALLED:
        raise uncertain(host, _HANGS, StillRunning)
    if result.status:
        return result
    status, _, output = result.stdout.partition(b"\n")
    return Result(int(status) if status.isdigit() else 1, output, result.stderr)


def with_input_file(tag: str, file_name: str, command: Command) -> Command:
    argv = script("submit", _WITHOUT_A_RECORD, tag, file_name, *command.argv)
    return replace(command, argv=argv, shown=str(command))


async def through_outages(host: Host, attempt: Callable[[], Awaitable[Answer]]) -> Answer:
    """Returns what `attempt` gives, trying again after a lost connection. It must be safe to do twice."""
    deadline, outage = time.monotonic() + timings().submit_outcome, Outage(longest_pause=5)
    while True:
        try:
            await host.connect()
            return await attempt()
        except Unreachable as error:
            lost = isinstance(error, LinkLost | TimedOut) or not host.connected
            if not lost or time.monotonic() > deadline:
                raise
            await asyncio.sleep(outage.failed(error))


def uncertain(host: Host, why: str, kind: type[Uncertain] = Uncertain) -> Uncertain:
    return kind(
        f"It is not known whether {host.name} took the job",
        why,
        f"Look at `slurmtui jobs -c {host.name}` before submitting again.",
    )
