"""The changes that can be made to a job: cancel, hold, signal and so on."""

from enum import StrEnum

from msgspec import Struct

from slurmtui.base.units import format_duration, parse_duration
from slurmtui.errors import UsageError

SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "STOP", "CONT", "KILL")


class Verb(StrEnum):
    """A kind of change. Its value is the verb that messages use."""

    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    REMOVE = "remove"
    REQUEUE = "requeue"
    SIGNAL = "signal"
    SET_TIME_LIMIT = "set the time limit of"
    DROP_DEPENDENCY = "drop the dependency of"


class Change(Struct, frozen=True):
    """A change to a job, with its argument."""

    verb: Verb
    signal: str | None = None
    """One of SIGNALS."""
    time_limit: int | None = None
    even_if_ended: bool = False
    """Whether to requeue a job that has ended. Otherwise it is left alone, however recently it ended."""

    def wording(self, jobs: str) -> str:
        """Returns the change as a phrase, such as `Cancel 3 jobs`."""
        if self.signal:
            return f"Send SIG{self.signal} to {jobs}"
        ending = f" to {format_duration(self.time_limit)}" if self.time_limit else ""
        return f"{self.verb.capitalize()} {jobs}{ending}"


def signal_change(name: str) -> Change:
    signal = name.strip().upper().removeprefix("SIG")
    if signal not in SIGNALS:
        raise UsageError(
            f"{name!r} is not a signal that can be sent", hint=f"Give one of {', '.join(SIGNALS)}."
        )
    return Change(Verb.SIGNAL, signal=signal)


def time_limit_change(text: str) -> Change:
    seconds = parse_duration(text)
    if not seconds or seconds > 365 * 86400:
        raise UsageError(f"{text!r} is not a time of up to a year", hint="Write it as 90m, 2h or 1-12:00:00.")
    return Change(Verb.SET_TIME_LIMIT, time_limit=seconds)
