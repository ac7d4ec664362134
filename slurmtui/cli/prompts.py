"""Prompts on the terminal. With no terminal, logins ask SSH_ASKPASS as OpenSSH does, and nothing hangs."""

import asyncio
import os
import select
import sys
import termios
from collections.abc import Callable
from contextlib import suppress

from slurmtui.base.text import decode, encode, printable, printable_lines
from slurmtui.cli.output import show_progress, warn
from slurmtui.errors import LoginNeeded, UsageError
from slurmtui.model.question import AnswerKind, LoginMessage, Question


class TerminalPrompter:
    """Asks a login's questions on the terminal, or through SSH_ASKPASS."""

    def __init__(self) -> None:
        self._prompt_lock = asyncio.Lock()
        self._pending_messages: list[LoginMessage] = []

    def show(self, message: LoginMessage) -> Callable[[], None]:
        """Prints a login's message on stderr, but not while another login's answer is being typed."""
        self._pending_messages.append(message)
        if not self._prompt_lock.locked():
            self._print_messages()
        return lambda: self._pending_messages.remove(message) if message in self._pending_messages else None

    def _print_messages(self) -> None:
        while self._pending_messages:
            message = self._pending_messages.pop(0)
            with suppress(OSError):
                show_progress("")
                warn(f"Logging in to {message.sender}:\n{message.text}")

    async def ask(self, question: Question) -> str | None:
        between = f":\n{question.instructions.strip()}\n" if question.instructions else " "
        text = printable_lines(f"{question.sender}{between}{question.prompt}").rstrip()
        text += " (yes/no) " if question.kind is AnswerKind.YES_OR_NO else " "
        async with self._prompt_lock:
            try:
                answer = await self._read_answer(question, text)
            finally:
                self._print_messages()
        if answer is not None and question.kind is AnswerKind.YES_OR_NO:
            return "yes" if _is_yes(answer) else None
        return answer

    async def _read_answer(self, question: Question, text: str) -> str | None:
        if not askpass_comes_first():
            with suppress(OSError, termios.error):
                banner = f"{printable_lines(question.banner)}\n" if question.banner else ""
                return await _read_from_terminal(banner + text, hidden=question.kind is AnswerKind.SECRET)
        if askpass := askpass_program():
            return await _read_from_program(askpass, text)
        raise LoginNeeded(
            f"{question.sender} asks a question, and there is no terminal to answer it on",
            f"{question.instructions}\n{question.prompt}".strip(),
            "Run `slurmtui login` in a terminal first, "
            "or set SSH_ASKPASS to a program that prints the answer.",
        )


def can_answer() -> bool:
    """Returns whether a question would reach anyone: through SSH_ASKPASS, or in a terminal's foreground."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            return True
    return bool(askpass_program())


def askpass_program() -> str | None:
    return None if _askpass_rule() == "never" else os.environ.get("SSH_ASKPASS")


def askpass_comes_first() -> bool:
    """Whether SSH_ASKPASS_REQUIRE says to use SSH_ASKPASS even where there is a terminal."""
    return bool(askpass_program()) and _askpass_rule() in ("prefer", "force")


def _askpass_rule() -> str:
    return os.environ.get("SSH_ASKPASS_REQUIRE", "").lower()


async def confirm(question: str) -> bool:
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to confirm on", question, "Add --yes to confirm.")
    return _is_yes(
        await _read_line(sys.stdin.fileno(), sys.stderr.fileno(), f"{printable(question)} [y/N] ") or ""
    )


async def ask(question: str, hint: str) -> str:
    """Returns the answer in lower case. `hint` says how to answer without a terminal."""
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to confirm on", question, hint)
    answer = await _read_line(sys.stdin.fileno(), sys.stderr.fileno(), f"{printable(question)} ")
    return (answer or "").strip().lower()


def _is_yes(answer: str) -> bool:
    return answer.strip().lower() in ("y", "yes")


async def _read_from_terminal(text: str, *, hidden: bool) -> str | None:
    terminal = os.open("/dev/tty", os.O_RDWR)
    try:
        before = termios.tcgetattr(terminal)
        if hidden:
            quiet = [*before[:3], before[3] & ~termios.ECHO | termios.ECHONL, *before[4:]]
            termios.tcsetattr(terminal, termios.TCSANOW, quiet)
        try:
            return await _read_line(terminal, terminal, text)
        except asyncio.CancelledError:
            # The shell would show what was typed so far.
            termios.tcflush(terminal, termios.TCIFLUSH)
            raise
        finally:
            termios.tcsetattr(terminal, termios.TCSANOW, before)
    finally:
        os.close(terminal)


async def _read_line(source: int, screen: int, text: str) -> str | None:
    """Prompts and reads a line without blocking, so that connections stay alive and ctrl+c works."""
    os.write(screen, encode(text))
    # A Mac's kqueue cannot watch /dev/tty, so the event loop cannot either.
    while not (await asyncio.to_thread(select.select, [source], [], [], 0.1))[0]:
        pass
    line = os.read(source, 4096)
    return decode(line).rstrip("\r\n") if line else None


async def _read_from_program(program: str, text: str) -> str | None:
    try:
        process = await asyncio.create_subprocess_exec(
            program, text, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
    except OSError as error:
        raise LoginNeeded(f"Cannot run {program}: {error.strerror}", hint="Check $SSH_ASKPASS.") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return decode(output).partition("\n")[0].rstrip("\r") if process.returncode == 0 else None
