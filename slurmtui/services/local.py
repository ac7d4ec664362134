"""The machine that slurmtui runs on: its current folder, the user's programs, and worker threads."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from slurmtui.errors import ActionFailed

THIS_MACHINE = "this machine"
"""This machine's name in messages."""
LOCAL_CLUSTER = "local"
"""This machine's name for `-c`."""
NOT_RUN = (126, 127)
"""The exit codes of sh when it cannot start a program."""
_TIME_TO_FAIL = 3
# To open one of these is to run it, and it comes from another machine.
_LAUNCHERS = (
    ".app",
    ".appimage",
    ".command",
    ".desktop",
    ".exe",
    ".jar",
    ".pkg",
    ".sh",
    ".terminal",
    ".tool",
)
_TIME_TO_FINISH = 0.3
Result = TypeVar("Result")


def current_folder() -> Path:
    """Returns the working directory, or home if that is gone: an app can outlive the folder it began in."""
    try:
        return Path.cwd()
    except OSError:
        return Path.home()


@contextmanager
def interrupts_left_to_child() -> Iterator[None]:
    """Ignores Ctrl+C in this process while a child program has the terminal."""
    # A handler, since a child would inherit ignoring the signal.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def has_pasteboard() -> bool:
    """Whether the user sits at this Mac. Over SSH, its pasteboard is not the one that they paste from."""
    over_ssh = any(os.environ.get(name) for name in ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"))
    return sys.platform == "darwin" and not over_ssh


def copy_to_pasteboard(text: str) -> bool:
    """Returns whether pbcopy took the text. Blocks."""
    quiet = subprocess.DEVNULL
    try:
        subprocess.run(
            ["pbcopy"],
            input=text.encode(errors="replace"),
            stdout=quiet,
            stderr=quiet,
            # It reads its input in the locale's encoding.
            env={**os.environ, "LC_ALL": "en_US.UTF-8", "LANG": "en_US.UTF-8"},
            timeout=_TIME_TO_FAIL,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


async def open_with_system(path: Path) -> None:
    if await asyncio.to_thread(_would_run, path):
        raise ActionFailed(
            f"{path.name} was not opened, as opening it could run it as a program", f"It is at {path}"
        )
    await run_opener(str(path), path.name, f"It is at {path}")


async def run_opener(target: str, name: str, instead: str) -> None:
    """Opens a path or URL with `open` or `xdg-open`. `instead` is the detail of the error if that fails."""
    opener = "open" if sys.platform == "darwin" else "xdg-open"
    if not shutil.which(opener):
        raise ActionFailed(f"There is no {opener} here to open {name} with", instead)
    await start_program((opener, target), name, instead)


async def start_program(argv: Sequence[str], name: str, instead: str) -> None:
    """Starts a program that shows `name` in a window of its own, and raises if it fails at once."""
    opener = os.path.basename(argv[0])
    # Not asyncio's, which would end the viewer together with the app.
    quiet = subprocess.DEVNULL
    try:
        process = subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError as error:
        raise ActionFailed(f"{opener} could not be started: {error.strerror}", instead) from None
    # Some openers stay for as long as the viewer does.
    with suppress(subprocess.TimeoutExpired):
        if await asyncio.to_thread(process.wait, _TIME_TO_FAIL):
            raise ActionFailed(f"{opener} could not open {name}", instead)


def _would_run(path: Path) -> bool:
    if path.name.lower().endswith(_LAUNCHERS):
        return True
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        is_program = not path.suffix or head.startswith((b"#!", b"\x7fELF"))
        return b"[Desktop Entry]" in head or (is_program and bool(path.stat().st_mode & 0o100))
    except OSError:
        return False


class _DaemonExecutor(ThreadPoolExecutor):
    """An executor whose threads cannot keep the program from quitting.

    Python joins the usual executor's threads at exit, and one may hang on DNS or a dead mount.
    """

    def __init__(self) -> None:
        super().__init__()
        self._busy: set[threading.Thread] = set()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()

        def work() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._busy.discard(thread)

        thread = threading.Thread(target=work, daemon=True)
        self._busy.add(thread)
        thread.start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        deadline = time.monotonic() + (_TIME_TO_FINISH if wait else 0)
        for thread in self._busy.copy():
            thread.join(max(0, deadline - time.monotonic()))


def never_wait_for_threads() -> None:
    """Lets the program quit while worker threads hang. For a front end that owns the running event loop."""
    asyncio.get_running_loop().set_default_executor(_DaemonExecutor())
