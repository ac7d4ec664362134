"""What all parts of a sandbox share: its folder, its ports and the janitor that runs its daemons."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tests.sandbox.commands import BASE_ENVIRONMENT, SandboxError, output
from tests.sandbox.ports import Ports
from tests.sandbox.waiting import wait_until


class Site:
    def __init__(self) -> None:
        self.ports = Ports()
        self.pids: dict[str, int] = {}
        self._lock = threading.Lock()
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("janitor.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd="/",
            env={**os.environ, **BASE_ENVIRONMENT},
            # Out of reach of Ctrl-C and of signals to the owner's process group.
            start_new_session=True,
        )
        assert self._janitor.stdin and self._janitor.stdout
        self._requests, self._answers = self._janitor.stdin, self._janitor.stdout
        greeting = json.loads(self._answer())
        self.root = Path(greeting["root"])
        self.token = self.root.name.rpartition("-")[2]
        # Where the janitor may not rename the host (most containers), a library fakes the name.
        self.loopback_environment: dict[str, str] = (
            {}
            if greeting["renamed"]
            else {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "localhost"}
        )

    @property
    def janitor_pid(self) -> int:
        return self._janitor.pid

    def directory(self, name: str, mode: int = 0o755) -> Path:
        path = self.root / name
        path.mkdir(exist_ok=True)
        path.chmod(mode)
        return path

    def log(self, name: str) -> Path:
        return self.directory("log") / name

    def start(
        self,
        name: str,
        argv: Sequence[str | Path],
        ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
    ) -> None:
        """Start a daemon that stays in the foreground, and wait until it is `ready`."""
        log = self.log(name)
        request = {"argv": list(map(str, argv)), "env": {**BASE_ENVIRONMENT, **(env or {})}, "log": str(log)}
        with self._lock:
            print(json.dumps(request), file=self._requests, flush=True)
            process = Path("/proc", self._answer())
        self.pids[name] = int(process.name)
        try:
            wait_until(lambda: ready() or not process.exists(), timeout=60)
            problem = "" if process.exists() else "ended at once"
        except TimeoutError:
            problem = "did not get ready"
        if problem:
            raise self._failure(name, problem)

    def check_running(self, name: str) -> None:
        if not Path(f"/proc/{self.pids[name]}").exists():
            raise self._failure(name, "has died")

    def _failure(self, name: str, problem: str) -> SandboxError:
        # The log is about to be removed with the folder.
        tail = "\n".join(self.log(name).read_text(errors="replace").splitlines()[-15:])
        return SandboxError(f"{name} {problem}. Its log ends:\n{tail}")

    def change_system(self, *argv: str | Path) -> None:
        """Run a command whose effect the janitor undoes. It holds the pipe, so the clean-up waits for it."""
        output(*argv, pass_fds=[self._requests.fileno()], start_new_session=True)

    def close(self) -> None:
        self._requests.close()
        status = self._janitor.wait()
        self._answers.close()
        self.ports.release()
        if status:
            raise SandboxError(f"The janitor of {self.root} exited with {status}.")

    def _answer(self) -> str:
        if not (line := self._answers.readline()):
            raise SandboxError("The sandbox's janitor has ended.")
        return line.strip()


def write_file(path: Path, text: str, mode: int = 0o644) -> Path:
    """Write a file whose mode does not depend on the caller's umask."""
    path.touch(mode)
    path.chmod(mode)
    path.write_text(text, encoding="utf-8")
    return path
