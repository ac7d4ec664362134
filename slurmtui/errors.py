"""The errors that are shown to the user, each with its exit code."""

from typing import Any


class SlurmtuiError(Exception):
    """The base of all errors: what went wrong (`title`), the evidence (`detail`) and the fix (`hint`)."""

    exit_code = 1
    job: Any = None
    """The handle on the parts of a sweep that the API's `submit` had submitted before it failed."""

    def __init__(self, title: str, detail: str = "", hint: str = "") -> None:
        super().__init__(title)
        self.title = title
        self.detail = detail
        self.hint = hint

    def __str__(self) -> str:
        return "\n".join(part for part in (self.title, self.detail, self.hint) if part)


class ActionFailed(SlurmtuiError):
    """The cluster or this machine refused what was asked."""


class PermissionDenied(ActionFailed):
    """A file or folder may not be read."""


class NameTaken(ActionFailed):
    """The cluster has a job of that name, which the new one could replace."""


class UsageError(SlurmtuiError):
    """The command line, the config or a job file is wrong."""

    exit_code = 2


class WrongOption(UsageError):
    """An option that was given for the scheduler itself cannot be used."""


class WrongWorkdir(UsageError):
    """A job cannot run in the folder that was named."""


class Unreachable(SlurmtuiError):
    """A cluster or its scheduler did not answer. It may later."""

    exit_code = 3


class ConnectionLost(Unreachable):
    """The connection is down, or went down before the reply came."""


class NotAnswering(Unreachable):
    """The scheduler is installed and the login works, but its controller gave no usable answer."""


class TimedOut(NotAnswering):
    """A command gave no reply in time, and was ended."""


class Uncertain(Unreachable):
    """A job may have been submitted, and there is no way to tell just now."""


class LoginRefused(SlurmtuiError):
    """The login failed in a way that trying again unattended could make worse."""

    exit_code = 4


class KeyRefused(LoginRefused):
    """The server took none of the user's keys, and there was no other way in."""


class HostKeyNotTrusted(LoginRefused):
    """The server's key is unknown, changed or revoked."""


class LoginNeeded(LoginRefused):
    """Logging in takes an answer from the user, and none was asked for."""


class InternalError(LoginRefused):
    """A bug in slurmtui or its SSH library broke the connection, so retrying unattended will not help."""

    exit_code = 1


class NotFound(SlurmtuiError):
    """No such job or file."""

    exit_code = 5


class NoWorkdir(NotFound):
    """The folder that a job is to run in does not exist."""


class WaitTimedOut(SlurmtuiError):
    """A job was not seen to end in the time given. It was left alone."""
