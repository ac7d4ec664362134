"""Receivers of notifications: a webhook on loopback, and a command that keeps what it is given."""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomli_w

from slurmtui.config.schema import ChannelConfig
from slurmtui.model.snapshot import Health
from slurmtui.services.notifications.channels import NotificationChannel, configured_channels
from slurmtui.services.watch import Watch
from tests.support.driver import eventually

SECRET = "T0AB/B0CD/s3cr3tT0ken"
ALL_EVENTS = ["start", "end", "limit", "progress", "pool"]
HANG = "hang"


class Webhook:
    """Answers from `script`, with (status, headers, body) or HANG, and after that as Slack does."""

    def __init__(self):
        self.script = []
        self.requests = []
        self.accepted = []
        self.released = threading.Event()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = hook.script.pop(0) if hook.script else (200, {}, "ok")
                hook.requests.append((time.monotonic(), self.path, self.headers["Content-Type"], payload))
                if answer == HANG:
                    hook.released.wait()
                    return
                status, headers, body = answer
                if status == 200:
                    hook.accepted.append(payload["text"])
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/services/{SECRET}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.released.set()
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    hook = Webhook()
    yield hook
    hook.close()


def notify(laptop, **settings):
    """Call it after `configure`."""
    before = laptop.config.read_text().partition("[notifications")[0]
    laptop.config.write_text(before + tomli_w.dumps({"notifications": settings}))
    return laptop


KEEP = {"run": "cat >>notices.jsonl"}


def delivered(laptop):
    """Returns the notifications that the command KEEP has been given."""
    file = laptop.folder / "notices.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


class Watching:
    def __init__(self, workspace):
        self.notifications, self.warnings = [], []

        async def collect(notification):
            self.notifications.append(notification)

        async def never(*_):
            return False

        own = NotificationChannel("test", workspace.config.notifications.events_of(ChannelConfig()), collect)
        self.watch = Watch(
            workspace, [own, *configured_channels(workspace, None)], self.warnings.append, never
        )
        self.monitor = self.watch.monitor
        self.task = None

    @property
    def titles(self):
        return [notification.title for notification in self.notifications]

    async def until(self, condition, timeout=40):
        """Polls all the while, as pressing r would."""

        def check():
            if self.task.done():
                self.task.result()
            nonlocal asked
            if time.monotonic() - asked > 0.25:
                asked = time.monotonic()
                self.monitor.refresh()
            return condition()

        asked = 0
        return await eventually(check, lambda: f"{condition}: {self.titles} {self.warnings}", timeout)

    async def expect(self, text, timeout=40):
        return await self.until(
            lambda: next((each for each in self.notifications if text in each.title), None), timeout
        )

    async def polls(self, count=1):
        """Waits for so many more of each cluster to succeed."""
        for _ in range(count):
            after = time.time()
            self.monitor.refresh()
            await self.until(
                lambda after=after: all(
                    each.health is Health.LIVE and each.polled_at > after and not each.loading_history
                    for each in self.monitor.snapshots
                ),
                timeout=120,
            )


@asynccontextmanager
async def watching(workspace, window=None):
    """`watch` in this process. It takes the workspace over."""
    async with workspace:
        running = Watching(workspace)
        if window:
            running.monitor.set_window(window)
        running.task = asyncio.create_task(running.watch.run())
        try:
            await running.polls()
            yield running
        finally:
            running.task.cancel()
            with suppress(asyncio.CancelledError):
                await running.task
