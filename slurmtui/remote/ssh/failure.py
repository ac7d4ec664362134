"""A failed login, before it is known which cluster to name: several may wait for one jump host."""

import traceback
from pathlib import Path

from slurmtui.base.text import printable_lines
from slurmtui.errors import InternalError, SlurmtuiError


class LoginFailure(Exception):
    """`{}` in the title stands for the cluster, or for its jump host."""

    def __init__(self, kind: type[SlurmtuiError], title: str, detail: str, hint: str) -> None:
        super().__init__(title)
        self.kind = kind
        self.title = title
        self.detail = detail
        self.hint = hint

    def naming(self, subject: str) -> SlurmtuiError:
        return self.kind(self.title.format(subject), printable_lines(self.detail.strip()), self.hint)


class PrompterFailure(Exception):
    """Carries the front end's own error past asyncssh, which would swallow or mistake some kinds."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


def internal_failure(error: BaseException) -> LoginFailure:
    """For an error that nobody expected. Its message is left out, as that could hold a password."""
    from importlib.metadata import version

    places = [
        f"  {'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)[-3:]
    ]
    return LoginFailure(
        InternalError,
        "An error in slurmtui broke the connection to {}",
        "\n".join([f"{type(error).__name__}, with asyncssh {version('asyncssh')}", *places]),
        "Your jobs go on. Please send this with a bug report. Until it is fixed, try the other "
        'transport in the cluster\'s config: "openssh" or "asyncssh".',
    )
