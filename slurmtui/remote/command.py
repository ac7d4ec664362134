"""Commands as argv lists, and the one place where they become shell text."""

import re
from collections.abc import Mapping
from itertools import pairwise

from msgspec import Struct

from slurmtui.base.text import decode, encode
from slurmtui.model.command_log import without_secrets

_PLAIN_WORD = re.compile(r"[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+:,./=-]*")
_UNSAFE_IN_PRINTF = re.compile(rb"\A-|[^-A-Za-z0-9 _.,:;/=+*#$(){}\[\]<>|&\"@\n]")
_UNSAFE_IN_ANY_SHELL = re.compile(rb"\A-|[^-A-Za-z0-9 _.,:;/=+(){}<>|&]")

NO_SUCH_PROGRAM = 127
NO_SUCH_FOLDER = 125
SIGNALLED = 128
"""A signal's number is added to this exit status."""
FEED_GUARD = b"exit\n"
"""Goes before a feed, so that a shell which came to read it would end instead of running it."""


class Command(Struct, frozen=True):
    """A program to run on a host, with its folder, environment and stdin."""

    argv: tuple[str, ...]
    cwd: str | None = None
    env: Mapping[str, str] = {}
    unset: tuple[str, ...] = ()
    input: bytes = b""
    timeout: float = 60
    """Seconds of silence after which it is ended."""
    shown: str | None = None
    """The text to show in its place, where it only wraps another command."""
    series: str | None = None
    """A key shared by repeated commands, such as reads of one file, which the log counts in one line."""

    def __str__(self) -> str:
        """Returns the text to show: a script as its name and arguments, and nothing that may be secret."""
        if self.shown:
            return self.shown
        arguments = self.argv
        while arguments[:2] == ("sh", "-c"):
            # A script that only guards another shows as that one.
            arguments = arguments[4:] if arguments[4:6] == ("sh", "-c") else arguments[3:]
        return " ".join(quote(_shortened(without_secrets(*pair))) for pair in pairwise(("", *arguments)))


def _shortened(argument: str) -> str:
    first_line = argument.partition("\n")[0][:500]
    return argument if argument == first_line else f"{first_line}…"


def script(name: str, text: str, *arguments: object) -> tuple[str, ...]:
    """Returns the argv that runs our own POSIX sh `text`. Data goes in as `$1`..., never into the text."""
    return ("sh", "-c", text, name, *map(str, arguments))


class Result(Struct, frozen=True):
    """The exit status and output of a finished command."""

    status: int
    stdout: bytes
    stderr: bytes

    @property
    def output(self) -> str:
        return decode(self.stdout)

    @property
    def stderr_text(self) -> str:
        return decode(self.stderr).strip()


def quote(word: str) -> str:
    """Returns the text quoted as one word of POSIX sh."""
    if _PLAIN_WORD.fullmatch(word):
        return word
    # No argument can hold a NUL, and shells disagree on what to do with one.
    return "'" + word.replace("\0", "\ufffd").replace("'", "'\\''") + "'"


def to_shell(command: Command) -> bytes:
    """Returns a subshell that runs the command, and cannot read the stdin that later commands arrive on."""
    if not command.input:
        return _subshell(command) + b" </dev/null"
    escaped = _UNSAFE_IN_PRINTF.sub(lambda match: b"\\%03o" % match[0][0], command.input)
    return b"printf '" + escaped + b"' | " + _subshell(command)


def to_fed_shell(command: Command, size: int, ready: bytes) -> bytes:
    """Returns a subshell like `to_shell`'s, whose stdin is the `size` bytes that follow `FEED_GUARD`.

    It prints the line `ready` when the shell will no longer read them ahead.

    None of them can be run as a command: what it leaves is read and dropped, and the shell exits
    unless `head` is known to have taken them all.
    """
    take = b"{ read -r _ && head -c %d && echo all >&4; }" % size
    use = b"{ echo %s; %s 4>&- 5>&-; _status=$?; cat >/dev/null; exit $_status; }" % (
        ready,
        _subshell(command),
    )
    return (
        b"{ _taken=$( { %s | %s; } 4>&1 >&5 ); } 5>&1; _status=$?; " % (take, use)
        + b'[ "$_taken" = all ] || exit; (exit $_status)'
    )


def for_any_shell(text: str, shell: str = "/bin/sh") -> str:
    """Returns a line on which sh, tcsh and fish all pass POSIX `text` to `shell`, as no quoting can."""
    escaped = _UNSAFE_IN_ANY_SHELL.sub(lambda match: b"\\%03o" % match[0][0], encode(text))
    return f"""exec {shell} -c 'eval "$(printf "$1")"' sh '{escaped.decode()}'"""


def _subshell(command: Command) -> bytes:
    return encode(f"( {to_shell_code(command)} )")


def to_shell_code(command: Command) -> str:
    """Returns the command as code for a shell that does nothing afterwards, and passes on its stdin."""
    steps = []
    if command.cwd is not None:
        steps.append(f"cd -- {quote(command.cwd)} || exit {NO_SUCH_FOLDER}")
    if command.unset:
        steps.append("unset " + " ".join(command.unset))
    steps += [f"export {name}={quote(value)}" for name, value in command.env.items()]
    if command.argv[:2] == ("sh", "-c"):
        # In this shell: going through dash would strip a job of the exported functions that it inherits.
        steps += [" ".join(["set --", *map(quote, command.argv[4:])]), f"eval {quote(command.argv[2])}"]
    else:
        steps.append("exec " + " ".join(map(quote, command.argv)))
    return "; ".join(steps)
