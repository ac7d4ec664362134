"""Wraps a batch script, so that the program under it can be asked to exit with one signal of its choice.

Sent by the scheduler itself, that signal would end the script's shell or a task's own processes, could come
before the program has a handler, and could come twice.
"""

from importlib.resources import files
from itertools import takewhile

from msgspec.structs import replace

from slurmtui.base.text import decode, encode
from slurmtui.model.change import Change, Verb
from slurmtui.model.submission import Submission
from slurmtui.remote.command import Command, quote, script
from slurmtui.schedulers.batch_script import interpreter_of

ASK_TO_EXIT = Change(Verb.SIGNAL, signal="URG")
"""Asks the wrapper to send its signal. Processes ignore URG by default, so it is harmless anywhere."""

_LAST_ANSWER = 'tail -c 4000000 -- "$1" | LC_ALL=C grep -ao "slurmtui: job $2: .*" | tail -n 1 | cut -c -500'


def read_answer(log: str, job_id: str) -> Command:
    """Returns a command that prints the wrapper's last answer to SIGURG, if the end of the log has one."""
    return Command(script("read-worker-log", _LAST_ANSWER, log, job_id))


def refusal_in(answer: str) -> str:
    """Returns why the wrapper sent no signal, and the fix. Empty if it sent one."""
    return answer.partition(": no signal sent. ")[2].strip()


def with_relay(submission: Submission, signal: str, command: str = "") -> Submission:
    """Returns the submission with its script wrapped. `command` is the user's part of a job file's script."""
    text = decode(submission.script)
    _, *rest = text.split("\n")
    # Where schedulers look for their options.
    header = takewhile(lambda line: not line.strip() or line.lstrip().startswith("#"), rest)
    interpreter = interpreter_of(submission.script)
    lines = [
        "#!/usr/bin/env bash",
        *header,
        f"relay_signal={quote(signal)}",
        f"relay_script={quote(text)}",
        f"relay_command={quote(command) if command else '$relay_script'}",
        f'relay_start() {{ exec {interpreter} <(printf %s "$relay_script") "$@"; }}',
        files(__package__).joinpath("relay.sh").read_text(),
    ]
    return replace(submission, script=encode("\n".join(lines)), path=None)
