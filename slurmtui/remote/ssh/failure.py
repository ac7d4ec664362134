"""A failed login, before it is known which cluster to name: several may wait for one jump host."""

from slurmtui.errors import SlurmtuiError
from slurmtui.model.text import printable_lines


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
