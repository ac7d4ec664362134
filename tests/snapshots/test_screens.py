"""The main screens at both sizes."""

import time
from types import SimpleNamespace

import pytest
from textual.widgets import Input

from slurmtui.services import poller
from slurmtui.tui.app import SlurmtuiApp
from slurmtui.tui.jobs import grid, status
from tests.snapshots.stand_ins import JOBS, NOW, REFUSAL, workspace_of
from tests.support.driver import Driver

SCREENS = {
    "grid": (JOBS, None, (), "epoch 13"),
    "info": (JOBS, None, ("i",), "JobName"),
    "files": (JOBS, None, ("f",), "checkpoints/"),
    "zoomed_log": (JOBS, None, ("enter",), "epoch 13"),
    "pending": (JOBS, None, ("j", "j"), "has not started"),
    "cancel": (JOBS, None, ("c",), "Cancel it"),
    "submit": (JOBS, None, ("s",), "Submit a job"),
    "help": (JOBS, None, ("question_mark",), "submit a script"),
    "refused_key": (JOBS, REFUSAL, (), "epoch 13"),
    "empty": ([], None, (), "No jobs"),
}


@pytest.fixture(autouse=True)
def _fixed_clock(monkeypatch):
    for module in (poller, grid, status):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: NOW))
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("size", [(80, 24), (140, 40)], ids=["80x24", "140x40"])
@pytest.mark.parametrize("name", SCREENS)
def test_screen(snap_compare, name, size):
    jobs, refusal, keys, text = SCREENS[name]

    async def arrange(pilot):
        user = Driver(pilot)
        await user.see("● alpha", "✗ beta" if refusal else "● beta", "epoch 13" if jobs else text)
        await user.press(*keys)
        await user.see(text)
        for entry in pilot.app.screen.query(Input):
            entry.cursor_blink = False

    assert snap_compare(SlurmtuiApp(workspace_of(jobs, refusal)), terminal_size=size, run_before=arrange)
