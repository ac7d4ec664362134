"""A report on an error that nobody expected, which is safe to show to others."""

import platform
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from slurmtui import __version__
from slurmtui.errors import SlurmtuiError
from slurmtui.store.recovery import save_crash_report

_LIBRARIES = ("textual", "asyncssh", "msgspec")
_MOST_ERRORS = 20


def report_crash(error: BaseException) -> SlurmtuiError:
    """Writes the report, and returns the error to show the user."""
    title = f"slurmtui stopped on an internal error ({type(error).__name__})"
    report = describe_crash(error)
    with suppress(OSError):
        path = save_crash_report(report)
        return SlurmtuiError(title, "Your jobs are not affected.", f"Please send {path} with a bug report.")
    return SlurmtuiError(title, report, "Your jobs are not affected. Please send this with a bug report.")


def describe_crash(error: BaseException) -> str:
    """Returns the report: versions and places in the code only.

    An error message or a variable could hold a password, a token or a user's text.
    """
    lines = [
        f"slurmtui {__version__}, Python {platform.python_version()}, {platform.system()}",
        ", ".join(f"{name} {version(name)}" for name in _LIBRARIES),
    ]
    for _, cause in zip(range(_MOST_ERRORS), _with_causes(error), strict=False):
        lines += ["", type(cause).__qualname__]
        for frame in traceback.extract_tb(cause.__traceback__):
            filename = "/".join(Path(frame.filename).parts[-2:])
            lines += [f"  {filename}:{frame.lineno} in {frame.name}", f"    {frame.line}"]
    return "\n".join(lines) + "\n"


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    # Textual keeps what a worker raised in `error`.
    linked = (error.__cause__ or error.__context__, getattr(error, "error", None))
    for cause in (*getattr(error, "exceptions", ()), *linked):
        if isinstance(cause, BaseException):
            yield from _with_causes(cause)
