"""Runs the user's kubectl, and turns its complaints into errors with a cure."""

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
# Of the client library, which repeats the last line several times over.
_LOG_LINE = re.compile(r"[EWI][0-9]{4} [0-9:.]+ ")


class Kubectl:
    def __init__(self, host: Host, config: KubernetesConfig) -> None:
        self.host = host
        given = {"--context": config.context, "--namespace": config.namespace}
        self._program = ("kubectl", *(f"{option}={value}" for option, value in given.items() if value))

    def command(self, *words: str, input: bytes = b"", timeout: float = 60) -> Command:
        series = " ".join(words[:2]) if words[0] == "logs" else None
        return Command((*self._program, *words), input=input, timeout=timeout, series=series)

    async def ask(self, *words: str, lane: Lane = Lane.ACTION) -> bytes:
        return self.checked(await self.host.run(self.command(*words), lane), Unreachable)

    async def do(
        self, *words: str, input: bytes = b"", timeout: float = 60, lane: Lane = Lane.ACTION
    ) -> bytes:
        """Raises ActionFailed if the cluster answers with a no."""
        command = self.command(*words, input=input, timeout=timeout)
        return self.checked(await self.host.run(command, lane), ActionFailed)

    def checked(self, result: Result, otherwise: type[SlurmtuiError]) -> bytes:
        if result.status == 0:
            return result.stdout
        name, said = self.host.name, _gist(result.stderr_text)
        if result.status == NO_SUCH_PROGRAM:
            place = "this machine" if self.host.local else name
            raise Unreachable(
                f"kubectl is not installed on {place}",
                hint="Install it, or put it on the PATH with `setup` in the config.",
            )
        if denial := self.denial(result.stderr_text):
            raise denial
        if _BAD_CONFIG.search(said):
            hint = "`kubectl config get-contexts` lists what `context` in the config may be."
            raise UsageError(f"kubectl is not set up for {name}", said, hint)
        if "localhost:8080" in said:
            hint = "Put the cluster's kubeconfig at ~/.kube/config, or export KUBECONFIG in `setup`."
            raise Unreachable(f"kubectl has no kubeconfig for {name}", said, hint)
        if _NO_ANSWER.search(said) and not re.search(r"is invalid|\(BadRequest\)|error parsing", said):
            hint = "Check your network or VPN, and that `kubectl get jobs` works."
            raise NotAnswering(f"Kubernetes on {name} does not answer", said, hint)
        raise otherwise(f"Kubernetes on {name} refused the request", said)

    def denial(self, said: str) -> LoginRefused | None:
        name = self.host.name
        if forbidden := _FORBIDDEN.search(said):
            verb, resource = forbidden.groups()
            return LoginRefused(
                f"You may not {verb} {resource} on {name} (Forbidden)",
                _gist(said),
                "Check `namespace` and `context` in the config, or ask the cluster's admins for that right.",
            )
        if _NOT_LOGGED_IN.search(said):
            return LoginRefused(
                f"Your Kubernetes credential for {name} has expired, or is not accepted",
                _gist(said),
                "Log in again or fetch a new kubeconfig, until `kubectl get jobs` works.",
            )
        if _UNTRUSTED.search(said):
            hint = "Fetch a new kubeconfig from the cluster's admins."
            return LoginRefused(f"kubectl does not trust the certificate of {name}", _gist(said), hint)
        return None


def _gist(said: str) -> str:
    lines = said.strip().splitlines()
    return "\n".join(dict.fromkeys([line for line in lines if not _LOG_LINE.match(line)] or lines[-1:]))[
        :2000
    ]
