"""A real terminal, by way of tmux."""

import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.sandbox import wait_until


class Terminal:
    def __init__(self, argv, size=(80, 24), cwd=None):
        if not shutil.which("tmux"):
            pytest.skip("tmux is not installed")
        # A socket's path may be only about 100 bytes long.
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-")
        self._socket = Path(self._folder.name, "socket")
        # Under pytest, readline exports a size that would override the terminal's.
        start = "trap : INT; unset COLUMNS LINES; export COLORTERM=truecolor"
        command = f"{start}; {shlex.join(map(str, argv))}; echo exit=$?; exec sleep 600"
        geometry = ("-x", str(size[0]), "-y", str(size[1]))
        self.tmux("new-session", "-d", *geometry, "-c", str(cwd or Path.cwd()), "sh", "-c", command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        self._folder.cleanup()

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    @property
    def title(self):
        return self.tmux("display-message", "-p", "#{pane_title}").strip()

    @property
    def is_restored(self):
        """On its main screen, with a cursor, no mouse reports, and echoing whole lines."""
        layout = "#{alternate_on}#{cursor_flag}#{mouse_any_flag} #{pane_tty}"
        flags, device = self.tmux("display-message", "-p", layout).split()
        modes = subprocess.run(["stty", "-aF", device], check=True, capture_output=True, text=True).stdout
        return flags == "010" and {"echo", "icanon"} <= set(modes.split())

    def record(self, file):
        """From now on, append all that the program sends to the terminal."""
        self.tmux("pipe-pane", f"cat >>{shlex.quote(str(file))}")
        return file

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def paste(self, text):
        self.tmux("set-buffer", "--", text)
        self.tmux("paste-buffer", "-p")

    def see(self, *texts, timeout=30):
        self._until(lambda screen: all(text in screen for text in texts), texts, timeout)

    def see_match(self, pattern, timeout=30):
        self._until(re.compile(pattern).search, pattern, timeout)

    def _until(self, condition, what, timeout):
        try:
            wait_until(lambda: condition(self.screen), timeout)
        except TimeoutError:
            raise AssertionError(f"{what} never showed on:\n{self.screen}") from None

    def tmux(self, *arguments):
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout
