"""However the app ends, it does end, and leaves the terminal usable."""

import os
import signal
import sys
from pathlib import Path

import pytest

from slurmtui.services.crash import describe_crash
from tests.sandbox import wait_until
from tests.support.terminal import Terminal

# The secret is in a variable and in the message, and not in the line of code that a report quotes.
FAULTY = """
import os
from slurmtui.cli.main import main
from slurmtui.tui.app import SlurmtuiApp

def fail(*_):
    typed = os.environ["TYPED"]
    raise ValueError(typed)

async def fail_later():
    fail()

SlurmtuiApp.action_theme = fail
SlurmtuiApp.action_help = lambda app: app.run_worker(fail_later()) and None
main()
"""


def started(laptop, tmp_path):
    """The command for an app that writes down its process id."""
    laptop.configure(here={"scheduler": "process"})
    return ["sh", "-c", 'echo $$ >"$0"; exec "$@"', tmp_path / "pid", *laptop.argv()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_closing_the_terminal_ends_the_app(laptop, tmp_path):
    with Terminal(started(laptop, tmp_path)) as terminal:
        terminal.see("● here")
    wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())))
    assert not laptop.crashes


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_gives_the_terminal_back(laptop, tmp_path, number):
    with Terminal(started(laptop, tmp_path)) as terminal:
        terminal.see("● here")
        os.kill(int((tmp_path / "pid").read_text()), number)
        terminal.see("exit=130")
        assert terminal.is_restored


@pytest.mark.parametrize("key", ["t", "?"], ids=["in a key's handler", "in a worker"])
def test_a_fault_gives_the_terminal_back_and_leaves_a_report_with_no_secret(laptop, key):
    laptop.configure(here={"scheduler": "process"})
    program = laptop.file("faulty.py", FAULTY)
    with Terminal(["env", "TYPED=hunter2", sys.executable, program, "--config", laptop.config]) as terminal:
        terminal.see("● here")
        terminal.press(key)
        terminal.see("stopped on an internal error", "crash-", "exit=1")
        assert terminal.is_restored
        assert "hunter2" not in terminal.screen + laptop.crashes
    assert "ValueError" in laptop.crashes and "faulty.py:8 in fail" in laptop.crashes


def test_a_report_follows_causes_and_groups_and_survives_a_circle():
    first, second = KeyError("a token"), OSError("a path")
    first.__cause__, second.__cause__ = second, first
    report = describe_crash(ExceptionGroup("tasks", [first]))
    assert "KeyError" in report and "OSError" in report
    assert "a token" not in report and "a path" not in report


def test_keys_typed_after_the_one_that_quits_do_no_harm(offline_laptop, tmp_path):
    with Terminal(started(offline_laptop, tmp_path)) as terminal:
        terminal.see("● here")
        terminal.type("q" + "jk]" * 100)
        terminal.see("exit=0")
    assert not offline_laptop.crashes
