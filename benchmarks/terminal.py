"""A tmux terminal with a stopwatch.

In control mode tmux says when the program writes, and hands over its screen through the same pipe.
So nothing polls, and no process starts while the clock runs.
"""

import queue
import re
import shlex
import subprocess
import threading
import time

from benchmarks.processes import cpu_seconds, is_running, kill_process_tree

WIDTH, HEIGHT = 140, 40
QUIET_FOR = 0.2
_STYLE = re.compile(r"\x1b\[[\d;:]*m")


class NotMeasured(Exception):
    """The program did not do what was to be timed."""


class Screen:
    def __init__(self, styled):
        self.styled = styled
        self.text = _STYLE.sub("", "\n".join(styled))
        self.lines = self.text.split("\n")


class Terminal:
    """Entering it starts the program, at the moment `started`."""

    def __init__(self, argv, environment, folder):
        variables = [f"{name}={value}" for name, value in environment.items()]
        command = shlex.join(map(str, ["env", "-i", *variables, *argv]))
        # The shell waits for Enter, which keeps tmux's own start off the clock.
        self._script = f"echo waiting; read -r _; exec {command}"
        self._folder = folder
        self._replies = queue.SimpleQueue()
        self._written = threading.Event()

    def __enter__(self):
        tmux = ["tmux", "-u", "-f", "/dev/null", "-S", self._folder / "tmux", "-C"]
        session = ["new-session", "-x", str(WIDTH), "-y", str(HEIGHT), "-c", self._folder]
        self._client = subprocess.Popen(
            [*tmux, *session, "sh", "-c", self._script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._reply()
        # The server goes with this process, however that ends.
        self._ask("set-option -g exit-unattached on")
        # A program that crashes leaves its last output for the report.
        self._ask("set-option -g remain-on-exit on")
        self._ask(f"refresh-client -C {WIDTH}x{HEIGHT}")
        self.pid = int(self._ask("display-message -p '#{pane_pid}'")[0])
        self.see(lambda screen: "waiting" in screen.text, "the shell")
        self.started = self.press("Enter")
        return self

    def __exit__(self, *_):
        if is_running(self.pid):
            kill_process_tree(self.pid)
        self._client.stdin.close()
        self._client.wait()
        self._reader.join()
        self._client.stdout.close()

    def look(self):
        self._written.clear()
        self.screen = Screen(self._ask("capture-pane -p -e"))
        return self.screen

    def press(self, key):
        """Returns the moment just before the key went out."""
        moment = time.perf_counter()
        self._ask(f"send-keys {shlex.quote(key)}")
        return moment

    def type(self, text):
        self._ask(f"send-keys -l {shlex.quote(text)}")

    def see(self, condition, what, timeout=30):
        """Returns the moment at which the screen first met the condition."""
        deadline = time.perf_counter() + timeout
        while True:
            screen, moment = self.look(), time.perf_counter()
            if condition(screen):
                return moment
            if moment > deadline or not is_running(self.pid):
                raise NotMeasured(f"Waited in vain for {what}. The screen:\n{screen.text.rstrip()}")
            self._written.wait(1)

    def time_start(self, condition, what, timeout=30):
        return self.see(condition, what, timeout) - self.started

    def time_key(self, key, condition, what):
        if condition(self.look()):
            raise NotMeasured(f"The screen showed {what} before {key} was pressed:\n{self.screen.text}")
        pressed = self.press(key)
        return self.see(condition, what) - pressed

    def time_exit(self, key, timeout=60):
        pressed = self.press(key)
        while is_running(self.pid):
            if time.perf_counter() - pressed > timeout:
                raise NotMeasured(f"{key} did not end the program. The screen:\n{self.look().text}")
            time.sleep(0.002)
        return time.perf_counter() - pressed

    def wait_until_idle(self, timeout=60):
        """Wait until the program has no work left over from what came before."""
        deadline = time.perf_counter() + timeout
        while time.perf_counter() < deadline:
            before = cpu_seconds(self.pid)
            time.sleep(QUIET_FOR)
            if cpu_seconds(self.pid) - before < QUIET_FOR / 8:
                return
        raise NotMeasured(f"The program was still busy after {timeout} s.")

    def _ask(self, command):
        self._client.stdin.write(f"{command}\n".encode())
        self._client.stdin.flush()
        return self._reply()

    def _reply(self):
        succeeded, lines = self._replies.get()
        if not succeeded:
            raise NotMeasured(f"tmux failed: {' '.join(lines)}")
        return lines

    def _read(self):
        reply = None
        for line in self._client.stdout:
            if reply is None:
                if line.startswith(b"%begin "):
                    reply, endings = (
                        [],
                        (line.replace(b"%begin", b"%end"), line.replace(b"%begin", b"%error")),
                    )
                elif line.startswith(b"%output "):
                    self._written.set()
            elif line in endings:
                self._replies.put((line == endings[0], reply))
                reply = None
            else:
                reply.append(line[:-1].decode(errors="replace"))
        self._replies.put((False, ["it has ended"]))
