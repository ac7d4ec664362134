"""A stand-in for Cloud Batch and Cloud Storage on loopback, for Google's real clients to talk to.

It follows Google's documents. Nothing here has been compared with Google itself.
"""

import re
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlsplit

from tests.sandbox.gcp_batch import Batch, check_namespaces
from tests.sandbox.gcp_http import Reply, Status
from tests.sandbox.gcp_storage import Storage

PROJECT, REGION, BUCKET = "my-project", "europe-west4", "my-bucket"

DROPPED, LOST, EMPTY, DAMAGED = "dropped", "lost", "empty", "damaged"
"""A request that never arrives, an answer that never does, a page with no item, and a flipped bit."""


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes = field(repr=False)

    def __str__(self) -> str:
        sender = "vm" if self.headers.get("User-Agent", "").startswith("Python-urllib") else "laptop"
        return f"{sender} {self.method} {self.path}" + " media" * (self.query.get("alt") == "media")


class GoogleCloud:
    """Use as `with GoogleCloud() as cloud:`. Pages have `page_size` items, so that paging is always tried."""

    def __init__(self, page_size: int = 3, delay: float = 0) -> None:
        self.page_size = page_size
        self.delay = delay
        self.requests: list[Request] = []
        self.mistakes: list[str] = []
        """Requests that Google would not understand."""
        self.token: str | None = None
        """The only token that a VM may use, if it needs one."""
        self._faults: list[tuple[str, object]] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        check_namespaces()
        self.root = Path(tempfile.mkdtemp(prefix="slurmtui-gcp-"))
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.storage, self.batch = Storage(self, BUCKET), Batch(self, PROJECT, REGION)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.batch.close()
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self.root)

    @property
    def settings(self) -> dict[str, str]:
        """A cluster's table in the config."""
        place = {"project": PROJECT, "region": REGION, "bucket": BUCKET}
        return {"scheduler": "gcp", **place, "api_endpoint": self.url, "storage_endpoint": self.url}

    def inject(self, pattern: str, *faults: int | str | Status | Callable[[], object]) -> None:
        """Each next request like `laptop POST .*/jobs$` gets one fault. A function runs before the answer."""
        with self._lock:
            self._faults += ((pattern, fault) for fault in faults)

    def clear_faults(self) -> int:
        """Returns how many were still to come."""
        with self._lock:
            count, self._faults = len(self._faults), []
        return count

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, str(request))) for request in self.requests)

    def answer(self, request: Request) -> Reply | None:
        with self._lock:
            self.requests.append(request)
            due = next((each for each in self._faults if re.search(each[0], str(request))), None)
            if due:
                self._faults.remove(due)
        time.sleep(self.delay)
        fault = due and due[1]
        if isinstance(fault, int | Status):
            return (Status(fault, "Injected") if isinstance(fault, int) else fault).reply
        if fault == DROPPED:
            return None
        if fault == EMPTY:
            return Reply.of({"nextPageToken": request.query.get("pageToken") or "@"})
        reply = self._serve(request)
        if callable(fault):
            fault()
        if fault == DAMAGED:
            reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]
        return None if fault == LOST else reply

    def _serve(self, request: Request) -> Reply:
        try:
            if request.path.startswith("/computeMetadata/"):
                assert request.headers["Metadata-Flavor"] == "Google"
                return Reply.of({"access_token": self.token, "expires_in": 3599})
            is_vm = str(request).startswith("vm")
            if self.token and is_vm and request.headers["Authorization"] != f"Bearer {self.token}":
                raise Status(401, "Invalid Credentials")
            return (self.batch if request.path.startswith("/v1/") else self.storage).serve(request)
        except Status as status:
            return status.reply
        except Exception as error:
            self.mistakes.append(f"{request}: {error!r}")
            return Status(400, f"Not understood: {error}").reply


class _Server(ThreadingHTTPServer):
    cloud: GoogleCloud
    request_queue_size = 128

    def handle_error(self, *_: object) -> None:
        """A VM that is ended leaves in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def serve(self) -> None:
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        request = Request(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, self.rfile.read(size)
        )
        if len(request.body) < size or not (reply := self.server.cloud.answer(request)):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_: object) -> None:
        pass
