"""Adding a cluster, and the command log, at both sizes."""

import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from textual.widgets import Input

from slurmtui.config.schema import Config
from slurmtui.model.command_log import LogEntry
from slurmtui.services import add_cluster, workspace
from slurmtui.services.doctor import CheckStep, failed, passed
from slurmtui.tui.app import SlurmtuiApp
from tests.snapshots.stand_ins import NOW, REFUSAL
from tests.support.driver import Driver

SQUEUE = "squeue --noheader --states=all --user=me --Format=" + ",".join(["JobID", "Name", "State"] * 6)
ENTRIES = [
    # More than a small screen holds, so that the newest shows only if the log goes to it.
    *(LogEntry(number, "alpha", "who-am-i", NOW - 9, 0.004, "exit 0") for number in range(-25, 0)),
    LogEntry(1, "alpha", "(log in)", NOW, 4.21, "connected"),
    LogEntry(2, "beta", "(log in)", NOW, 0.3, "beta refused the connection", failed=True),
    LogEntry(3, "alpha", "read '/scratch/me/[a] run/1.out'", NOW + 5, 0.012, "exit 0", times=12),
    LogEntry(4, "alpha", "sacct --user=me", NOW + 6),
    LogEntry(5, "alpha", SQUEUE, NOW + 9, 0.048, "exit 0"),
]
SCREENS = {
    "welcome": ((), "this machine"),
    "refused": (("down", "enter"), "refused the login"),
    "found": (("enter",), "Slurm 24"),
    "not_found": (("down", "down", "enter"), "No scheduler"),
    "no_cluster": (("escape",), "Press A"),
    "command_log": (("escape", "L"), "squeue"),
    "command": (("escape", "L", "enter"), "2026-"),
}


async def fixed_test(self, report, setup, scheduler):
    if self.config.host == "beta":
        report(failed(CheckStep.LOGIN, REFUSAL))
        return False
    report(passed(CheckStep.RESOLVE, "me@127.0.0.1"))
    report(passed(CheckStep.SHELL, "runs commands as me"))
    if self.config.host == "alpha":
        report(passed(CheckStep.SCHEDULER, "Slurm 24.11.5, with 3 active jobs of yours"))
    else:
        self.config, self.found_none = replace(self.config, scheduler="process"), True
        report(passed(CheckStep.SCHEDULER, "plain processes on box, with 0 active jobs of yours"))
    return True


@pytest.fixture(autouse=True)
def _fixed_surroundings(monkeypatch):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/config").write_text("Host alpha beta box\n  HostName 127.0.0.1\n")
    monkeypatch.setattr(add_cluster.ClusterProbe, "test", fixed_test)
    with monkeypatch.context() as environment:
        environment.setenv("PATH", "")
        environment.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def open_workspace(prompter):
    opened = workspace.Workspace(Config(), Path("/home/me/.config/slurmtui/config.toml"), prompter)
    opened.command_log.entries.extend(ENTRIES)
    return opened


@pytest.mark.parametrize("size", [(80, 24), (140, 40)], ids=["80x24", "140x40"])
@pytest.mark.parametrize("name", SCREENS)
def test_screen(snap_compare, name, size):
    keys, text = SCREENS[name]

    async def arrange(pilot):
        user = Driver(pilot)
        await user.see("this machine")
        await user.press(*keys)
        await user.see(text)
        for entry in pilot.app.screen.query(Input):
            entry.cursor_blink = False

    assert snap_compare(SlurmtuiApp(open_workspace), terminal_size=size, run_before=arrange)
