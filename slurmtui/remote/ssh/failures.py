"""The error messages of a failed login: the host was not reached, or it refused the user."""

import errno
import socket
import traceback
from collections.abc import Sequence
from pathlib import Path

from slurmtui.base.text import printable_lines
from slurmtui.errors import InternalError, KeyRefused, LoginNeeded, LoginRefused, SlurmtuiError, Unreachable
from slurmtui.remote.ssh.config import Hop

_CHECK_THE_NETWORK = "Check your network or VPN, and whether the cluster is down for maintenance."
_REFUSALS_BY_SSH = ("Permission denied (", "Host key verification failed", "Too many authentication failures")

_LAST_LINES = 6
_KEY_MAY_BE_WRONG = "the SSH key may be wrong"
_KEY_REFUSED = f"{{}} refused the login: {_KEY_MAY_BE_WRONG}"


class LoginFailure(Exception):
    """A failed login, before it is known which cluster to name: several may wait for one jump host.

    `{}` in the title stands for the cluster, or for its jump host.
    """

    def __init__(self, kind: type[SlurmtuiError], title: str, detail: str, hint: str) -> None:
        super().__init__(title)
        self.kind = kind
        self.title = title
        self.detail = detail
        self.hint = hint

    def to_error(self, host_name: str) -> SlurmtuiError:
        return self.kind(self.title.format(host_name), printable_lines(self.detail.strip()), self.hint)


class PrompterFailure(Exception):
    """Carries the front end's own error past asyncssh, which would swallow or mistake some kinds."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


def internal_failure(error: BaseException) -> LoginFailure:
    """Returns the failure for an unexpected error. Its message is left out, as that could hold a password."""
    from importlib.metadata import version

    frames = [
        f"  {'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)[-3:]
    ]
    return LoginFailure(
        InternalError,
        "An error in slurmtui broke the connection to {}",
        "\n".join([f"{type(error).__name__}, with asyncssh {version('asyncssh')}", *frames]),
        "Your jobs are not affected. Please send this with a bug report. Until it is fixed, try the other "
        'transport in the cluster\'s config: "openssh" or "asyncssh".',
    )


class JumpRefused(Exception):
    """The jump host would not, or could not, connect onward."""


class NoCommonAlgorithm(Exception):
    """The client and the server share no algorithm of some kind."""


def explain(hop: Hop, error: Exception) -> LoginFailure:
    """Returns the failure for a host that was not reached."""
    title, hint = "The connection to {} failed", _CHECK_THE_NETWORK
    cause = str(error) or type(error).__name__
    match error:
        case TimeoutError():
            title, cause = "{} does not answer", "no reply in time"
            hint += f" ConnectTimeout sets the wait, now {hop.connect_timeout:g} s."
        case socket.gaierror():
            title, cause = "Cannot find {}", error.strerror or cause
            hint = "Check the host name or ssh alias, and your network or VPN."
            if hop.alias == hop.hostname and "." not in hop.alias:
                hint = f"Your ssh config gives no HostName for {hop.alias}. {hint}"
        case ConnectionRefusedError():
            title, cause = "{} refused the connection", "nothing is listening on that port"
            hint = "Check the host and port, and whether the cluster is down for maintenance."
        case OSError(errno=errno.ENETUNREACH | errno.EHOSTUNREACH):
            title = "There is no route to {}"
        case JumpRefused():
            title = "The jump host cannot reach {}"
            hint = "Check the host and port as the jump host sees them, and that it allows TCP forwarding."
        case NoCommonAlgorithm():
            title = "No cipher or algorithm in common with {}"
            hint = "Check Ciphers, KexAlgorithms, MACs and HostKeyAlgorithms in your ssh config."
        case ConnectionError():
            title = "{} closed the connection during login"
            hint = "It may be overloaded or blocking your address, or that port is not SSH. Try again later."
    return LoginFailure(Unreachable, title, f"{hop.host_and_port}: {cause}", hint)


def explain_proxy(hop: Hop, error: Exception, stderr: str) -> LoginFailure:
    """Returns the failure for a host that was not reached through its ProxyCommand."""
    failure = explain(hop, error)
    detail = f"{failure.detail}\nProxyCommand: {hop.proxy_command}\n{stderr}"
    if any(phrase in stderr for phrase in _REFUSALS_BY_SSH):
        return LoginFailure(
            LoginRefused,
            "The ProxyCommand of {} could not log in",
            detail,
            "Run that command by hand to see why. If it asks you something, use ProxyJump instead.",
        )
    if isinstance(error, ConnectionError):
        return LoginFailure(
            Unreachable, "The ProxyCommand of {} failed", detail, "Run that command by hand to see why."
        )
    return LoginFailure(Unreachable, failure.title, detail, failure.hint)


class AuthLog:
    """What one login has tried and been told so far, from which its failures are worded."""

    def __init__(self, hop: Hop, expired: Sequence[str] = (), problems: Sequence[str] = ()) -> None:
        self.keys_tried: list[str] = []
        self.key_accepted = False
        self.method = ""
        self.server_methods: Sequence[str] = ()
        self.expired = expired
        self.problems = problems
        self.kerberos_hint = 'For Kerberos, get a ticket with `kinit`, and set transport = "openssh".'
        self.banner = ""
        self.server_messages: list[str] = []
        """What the server said that no question has shown yet."""
        self._hop = hop

    def take_server_messages(self) -> str:
        shown, self.server_messages = "\n".join(self.server_messages), []
        return shown

    def wrong_answer(self) -> LoginFailure:
        return LoginFailure(
            LoginRefused,
            "{} refused the password or code",
            self.with_context(
                f"{self._hop.host_and_port} did not accept the answer for user {self._hop.user}."
            ),
            "Connect again to retry. Several wrong answers in a row may lock the account.",
        )

    def incomplete(self, cause: str) -> LoginFailure:
        return LoginFailure(
            LoginRefused,
            "{} did not complete the login",
            self.with_context(
                f"After your answer to {self._hop.account}: {cause.rstrip('.') or 'no reply'}."
            ),
            "Connect again.",
        )

    def not_approved(self, cause: str) -> LoginFailure:
        return LoginFailure(
            LoginRefused,
            "{} did not complete the login",
            self.with_context(
                f"While {self._hop.account} waited for you: {cause.rstrip('.') or 'no reply'}."
            ),
            "Connect again, and do what the server says before it stops waiting.",
        )

    def refusal(self, *, out_of_tries: bool) -> LoginFailure:
        hop = self._hop
        detail = self.with_context(
            f"{hop.host_and_port} did not let user {hop.user} in.\n"
            f"It accepts: {', '.join(self.server_methods) or 'nothing'}."
        )
        check = f"`ssh -v {hop.alias}` shows what ssh does."
        kind = LoginRefused
        if self.key_accepted:
            title = "{} accepted the key, but requires a second factor"
            hint = f"Check that your second factor is set up, and that the ssh config allows it. {check}"
        elif "publickey" not in self.server_methods or "publickey" not in hop.methods:
            title = "{} offers no usable way to log in"
            hint = f"Keys, passwords and codes work if the ssh config allows them. {check}"
        elif self.expired:
            kind = KeyRefused
            title, hint = "The SSH certificate for {} has expired", "Renew it, then connect again."
        else:
            kind, title = KeyRefused, _KEY_REFUSED
            hint = (
                "The server allows no more tries. Name the right key with IdentityFile and IdentitiesOnly."
                if out_of_tries
                else f"Check the user name, and that your public key is registered there. {check}"
            )
            if not self.keys_tried:
                detail += "\nKeys tried: none, as none was found in the agent or on disk."
        return LoginFailure(kind, title, detail, self._with_kerberos(hint))

    def unanswered(self, failure: PrompterFailure) -> LoginFailure | PrompterFailure:
        """Returns the failure for a prompt that got no answer.

        Many servers ask for a password once they have refused every key, which is then the cause.
        """
        error = failure.error
        fell_back = self.keys_tried and not self.key_accepted and self.method != "publickey"
        if not isinstance(error, LoginNeeded):
            return failure
        error.hint = self._with_kerberos(error.hint)
        if not fell_back:
            return failure
        hint = f"Check the user name, and that your public key is registered there. {error.hint}"
        return LoginFailure(
            KeyRefused, _KEY_REFUSED, self.with_context(f"{error.title}\n{error.detail}"), hint
        )

    def _with_kerberos(self, hint: str) -> str:
        is_offered = any(method.startswith("gssapi") for method in self.server_methods)
        return f"{hint}\n{self.kerberos_hint}".strip() if is_offered else hint

    def with_context(self, first_line: str) -> str:
        """Returns the line, followed by the keys that were tried and what the server said."""
        lines = [first_line]
        if self.keys_tried and not self.key_accepted:
            lines.append(f"Keys tried: {', '.join(self.keys_tried)}")
            # Said here only where the title speaks of something else.
            if self.method != "publickey" or self.expired:
                lines.append(f"None was accepted, so {_KEY_MAY_BE_WRONG}.")
        if not self.key_accepted:
            lines += [*self.expired, *self.problems]
        if server_text := "\n".join([self.banner, *self.server_messages]).strip():
            # A long legal notice would push the hint off the screen.
            lines += ["The server said:", *server_text.split("\n")[-_LAST_LINES:]]
        return "\n".join(lines)
