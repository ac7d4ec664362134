"""Why a host was not reached, in words."""

import errno
import socket

from slurmtui.errors import LoginRefused, Unreachable
from slurmtui.remote.ssh.failure import LoginFailure
from slurmtui.remote.ssh.hop import Hop

_CHECK_THE_NETWORK = "Check your network or VPN, and whether the cluster is down for maintenance."
_REFUSALS_BY_SSH = ("Permission denied (", "Host key verification failed", "Too many authentication failures")


class JumpRefused(Exception):
    """The jump host would not, or could not, connect onward."""


class NoCommonAlgorithm(Exception):
    pass


def explain(hop: Hop, error: Exception) -> LoginFailure:
    title, hint = "The connection to {} failed", _CHECK_THE_NETWORK
    cause = str(error) or type(error).__name__
    match error:
        case TimeoutError():
            title, cause = "{} does not answer", "no reply in time"
            hint += f" ConnectTimeout sets the wait, now {hop.connect_timeout:g} s."
        case socket.gaierror():
            title = "Cannot find {}"
            hint = "Check the host name or ssh alias, and your network or VPN."
        case ConnectionRefusedError():
            title, cause = "{} refused the connection", "nothing listens there"
            hint = "Check the host and port, and whether the cluster is down for maintenance."
        case OSError(errno=errno.ENETUNREACH | errno.EHOSTUNREACH):
            title = "There is no route to {}"
        case JumpRefused():
            title = "The jump host cannot reach {}"
            hint = "Check the host and port as the jump host sees them, and that it allows TCP forwarding."
        case NoCommonAlgorithm():
            title = "No encryption could be agreed with {}"
            hint = "Check Ciphers, KexAlgorithms, MACs and HostKeyAlgorithms in your ssh config."
        case ConnectionError():
            title = "{} hung up before the login was complete"
            hint = "It may be overloaded or blocking your address, or that port is not SSH. Try again later."
    return LoginFailure(Unreachable, title, f"{hop.place}: {cause}", hint)


def explain_proxy(hop: Hop, error: Exception, stderr: str) -> LoginFailure:
    failure = explain(hop, error)
    detail = f"{failure.detail}\nProxyCommand: {hop.proxy_command}\n{stderr}"
    if any(words in stderr for words in _REFUSALS_BY_SSH):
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
