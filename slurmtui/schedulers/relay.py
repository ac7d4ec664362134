"""Wraps a batch script, so that the program under it can be asked to leave with one signal of its choice.

Sent by the scheduler itself, that signal would end the script's shell or a task's own processes, could come
before the program has a handler, and could come twice.
"""

from importlib.resources import files
from itertools import takewhile

from msgspec.structs import replace

from slurmtui.model.change import Change, Verb
from slurmtui.model.submission import Submission
from slurmtui.model.text import decode, encode
from slurmtui.remote.command import quote
from slurmtui.schedulers.batch_script import interpreter_of

KNOCK = Change(Verb.SIGNAL, signal="URG")
"""Tells the wrapper. Processes ignore this signal by default, so it does no harm wherever it arrives."""


def with_relay(submission: Submission, signal: str) -> Submission:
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
        f'relay_start() {{ exec {interpreter} <(printf %s "$relay_script") "$@"; }}',
        files(__package__).joinpath("relay.sh").read_text(),
    ]
    return replace(submission, script=encode("\n".join(lines)), path=None)
