"""Runs the user's kubectl, and turns its stderr into errors with a hint."""

import re

from slurmtui.errors import ActionFailed, LoginRefused, NotAnswering, SlurmtuiError, Unreachable, UsageError
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.kubernetes.config import KubernetesConfig

_NOT_LOGGED_IN = re.compile(
    r"You must be logged in|\(Unauthorized\)|provide credentials|getting credentials"
    r"|tls: (expired|bad|unknown) certificate|tls: certificate required|Please enter Username"
)
_FORBIDDEN = re.compile(r'cannot (\w+) resource \\?"([^"\\]+)')
_UNTRUSTED = re.compile(r"x509: |tls: failed to verify")
_BAD_CONFIG = re.compile(r"context .*(does not exist|not found)|context was not found|error loading config")
_NO_ANSWER = re.compile(
    r"Unable to connect|connection to the server|dial tcp|connection (refused|reset)|EOF|[Tt]imeout"
    r"|\((ServiceUnavailable|InternalError|TooManyRequests)\)|couldn't get current server API"
)
# A log line of kubectl's client library, which repeats the error several times over.
_LOG_LINE = re.compile(r"[EWI][0-9]{4} [0-9:.]+ ")


class Kubectl:
    """The kubectl of one cluster, with its context and namespace."""

    def __init__(self, host: Host, config: KubernetesConfig) -> None:
        self.host = host
        given = {"--context": config.context, "--namespace": config.namespace}
        self._program = ("kubectl", *(f"{option}={value}" for option, value in given.items() if value))

    def command(self, *args: str, input: bytes = b"", timeout: float = 60) -> Command:
        series = " ".join(args[:2]) if args[0] == "logs" else None
        return Command((*self._program, *args), input=input, timeout=timeout, series=series)

    async def ask(self, *args: str, lane: Lane = Lane.ACTION) -> bytes:
        """Returns the stdout of a query. Raises Unreachable if the cluster refuses it."""
        return self.checked(await self.host.run(self.command(*args), lane), Unreachable)

    async def do(
        self, *args: str, input: bytes = b"", timeout: float = 60, lane: Lane = Lane.ACTION
    ) -> bytes:
        """Returns the stdout of a command. Raises ActionFailed if the cluster refuses it."""
        command = self.command(*args, input=input, timeout=timeout)
        return self.checked(await self.host.run(command, lane), ActionFailed)

    def checked(self, result: Result, otherwise: type[SlurmtuiError]) -> bytes:
        """Returns stdout, or raises the error that stderr shows: `otherwise` if it is no known one."""
        if result.status == 0:
            return result.stdout
        name, stderr = self.host.name, _summary(result.stderr_text)
        if result.status == NO_SUCH_PROGRAM:
            where = "this machine" if self.host.local else name
            raise Unreachable(
                f"kubectl is not installed on {where}",
                hint="Install it, or put it on the PATH with `setup` in the config.",
            )
        if denial := self.denial(result.stderr_text):
            raise denial
        if _BAD_CONFIG.search(stderr):
            hint = "`kubectl config get-contexts` lists what `context` in the config may be."
            raise UsageError(f"kubectl is not set up for {name}", stderr, hint)
        if "localhost:8080" in stderr:
            hint = "Put the cluster's kubeconfig at ~/.kube/config, or export KUBECONFIG in `setup`."
            raise Unreachable(f"kubectl has no kubeconfig for {name}", stderr, hint)
        if _NO_ANSWER.search(stderr) and not re.search(r"is invalid|\(BadRequest\)|error parsing", stderr):
            hint = "Check your network or VPN, and that `kubectl get jobs` works."
            raise NotAnswering(f"Kubernetes on {name} does not answer", stderr, hint)
        raise otherwise(f"Kubernetes on {name} refused the request", stderr)

    def denial(self, stderr: str) -> LoginRefused | None:
        """Returns the error, if stderr shows a problem with permissions, credentials or certificates."""
        name = self.host.name
        if forbidden := _FORBIDDEN.search(stderr):
            verb, resource = forbidden.groups()
            return LoginRefused(
                f"You may not {verb} {resource} on {name} (Forbidden)",
                _summary(stderr),
                "Check `namespace` and `context` in the config, or ask the cluster's admins for access.",
            )
        if _NOT_LOGGED_IN.search(stderr):
            return LoginRefused(
                f"Your Kubernetes credential for {name} has expired, or is not accepted",
                _summary(stderr),
                "Log in again or fetch a new kubeconfig, until `kubectl get jobs` works.",
            )
        if _UNTRUSTED.search(stderr):
            hint = "Fetch a new kubeconfig from the cluster's admins."
            return LoginRefused(f"kubectl does not trust the certificate of {name}", _summary(stderr), hint)
        return None


def _summary(stderr: str) -> str:
    lines = stderr.strip().splitlines()
    return "\n".join(dict.fromkeys([line for line in lines if not _LOG_LINE.match(line)] or lines[-1:]))[
        :2000
    ]
