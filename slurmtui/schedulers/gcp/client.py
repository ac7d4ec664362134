"""Google's clients for Batch and Storage. They load on first use, in a thread, and raise only our errors."""

import asyncio
import threading
import warnings
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from slurmtui.errors import ActionFailed, ConnectionLost, LoginRefused, SlurmtuiError, UsageError
from slurmtui.remote.host import Host
from slurmtui.schedulers.gcp.config import GcpConfig, is_loopback
from slurmtui.timings import timings

if TYPE_CHECKING:
    from google.auth.credentials import Credentials
    from google.cloud.batch_v1 import BatchServiceClient

Answer = TypeVar("Answer")

LOG_IN = "gcloud auth application-default login"
# The name slurmtui on the package index is another project's.
_INSTALL = "In slurmtui's source folder, run: pipx install --force '.[gcp]'"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TIMEOUT = 60


class Clients:
    """The two clients, for one call at a time. Each is made when it is first used."""

    def __init__(self, config: GcpConfig, credentials: "Credentials | None") -> None:
        from google.cloud.storage.retry import DEFAULT_RETRY

        self.credentials = credentials
        """None where both endpoints are on loopback."""
        # It covers 429, 5xx and broken connections, where Batch's own covers only 503.
        retry = DEFAULT_RETRY.with_delay(initial=0.2, maximum=4).with_timeout(timings().cloud_retries)
        self.patience: dict[str, Any] = {"retry": retry, "timeout": _TIMEOUT}
        """The keywords by which a call that is safe to repeat is retried for a while."""
        self._config = config

    @cached_property
    def batch(self) -> "BatchServiceClient":
        from google.cloud.batch_v1 import BatchServiceClient

        return BatchServiceClient(transport="rest", **self._keywords_for(self._config.api_endpoint))

    @cached_property
    def bucket(self) -> Any:
        """Storage's client has no type annotations."""
        from google.cloud.storage import Client

        config = self._config
        return Client(config.project, **self._keywords_for(config.storage_endpoint)).bucket(config.bucket)

    def _keywords_for(self, endpoint: str) -> dict[str, Any]:
        from google.auth.credentials import AnonymousCredentials

        anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
        credentials = anonymous if is_loopback(endpoint) else self.credentials
        return {"credentials": credentials, "client_options": {"api_endpoint": endpoint.rstrip("/")}}


class Refused(ActionFailed):
    """Google answered, and did not do it."""

    def __init__(self, status: int, message: str, reason: str) -> None:
        super().__init__(f"Google Cloud refused: {message}")
        self.status = status
        self.message = message
        self.reason = reason
        """Such as SERVICE_DISABLED, if it gave one."""


class Google:
    """One project and bucket."""

    def __init__(self, host: Host, config: GcpConfig) -> None:
        self.name = host.name
        self.config = config
        self._host = host
        self._credentials: Credentials | None = None
        self._idle: list[Clients] = []
        """Each call has clients to itself, as one of Google's keeps only ten connections."""
        self._lock = threading.Lock()

    async def call(self, shown: str, work: Callable[[Clients], Answer], series: str | None = None) -> Answer:
        """Returns what `work` does, run in a thread. `shown` and `series` are for the log of commands.

        Raises Refused, ConnectionLost if it may have been done or can be tried again, or LoginRefused.
        """
        with self._host.log.record(self.name, shown, series) as entry:
            answers, error = await asyncio.to_thread(self._attempt, work)
            if error:
                raise error
            entry.outcome = "ok"
        return answers[0]

    def _attempt(self, work: Callable[[Clients], Answer]) -> tuple[list[Answer], SlurmtuiError | None]:
        """Returns its error, so that no frame or cause of that holds a request's token."""
        try:
            with self._lock:
                clients = self._idle.pop() if self._idle else self._connect()
            try:
                return [work(clients)], None
            finally:
                self._idle += [clients] if clients.credentials is self._credentials else []
        except SlurmtuiError as error:
            return [], error.with_traceback(None)
        except Exception as error:
            return [], self._translated(error)

    def _connect(self) -> Clients:
        config = self.config
        if missing := [key for key in ("project", "region", "bucket") if not getattr(config, key)]:
            raise UsageError(
                f"{self.name} has no {' or '.join(missing)}", hint=f"Add that under [clusters.{self.name}]."
            )
        if not all(map(_is_installed, ("google.cloud.batch_v1", "google.cloud.storage"))):
            raise UsageError(f"{self.name} needs Google's clients. {_INSTALL}")
        if not (is_loopback(config.api_endpoint) and is_loopback(config.storage_endpoint)):
            self._credentials = self._credentials or _default_credentials()
        return Clients(config, self._credentials)

    def _translated(self, error: Exception) -> SlurmtuiError:
        from google.api_core.exceptions import GoogleAPICallError, RetryError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption

        cause = error.cause if isinstance(error, RetryError) else error
        status = int(cause.code or 0) if isinstance(cause, GoogleAPICallError) else 0
        is_passing = isinstance(cause, TransportError) or getattr(cause, "retryable", False)
        if status == 401 or (isinstance(cause, GoogleAuthError) and not is_passing):
            # So that the next try reads the new login.
            self._credentials, self._idle = None, []
            return LoginRefused(
                f"The Google login for {self.name} is missing or has expired", hint=f"Run: {LOG_IN}"
            )
        if isinstance(cause, GoogleAPICallError) and 400 <= status < 500 and status not in (408, 429):
            # Before the colon is the request.
            message = str(cause.message).partition(": ")[2] or str(cause.message)
            reasons = (detail.get("reason") for detail in cause.details if isinstance(detail, dict))
            return Refused(status, message, next(filter(None, reasons), ""))
        what = f"It answered {status}" if status else type(cause).__name__
        what = "A checksum did not match" if isinstance(cause, DataCorruption) else what
        return ConnectionLost(
            f"Google Cloud is not answering for {self.name}", f"{what}.", "Try again in a while."
        )


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def _default_credentials() -> "Credentials":
    import google.auth

    with warnings.catch_warnings():
        # It advises a quota project, which Batch and Storage do not need, and would write over the app.
        warnings.simplefilter("ignore")
        return google.auth.default(scopes=[_SCOPE])[0]
