"""The main screens at both sizes."""

import time

import pytest
from textual.widgets import Input

from slurmtui.tui.app import SlurmtuiApp
from tests.snapshots.stand_ins import JOBS, NOW, REFUSAL, workspace_of
from tests.support.driver import Driver

SCREENS = {
    "grid": (JOBS, None, (), "epoch 13"),
    "info": (JOBS, None, ("i",), "Submitted"),
    "files_tab": (JOBS, None, ("right_square_bracket",) * 2, "checkpoints/"),
    "plot": (JOBS, None, ("left_square_bracket",), "by epoch"),
    "files": (JOBS, None, ("f", "G"), "Never negative"),
    "transfers": (JOBS, None, ("D", "enter", "3"), "After 48213"),
    "log_search": (JOBS, None, ("enter", "slash", *"loss", "enter"), "▶epoch 11"),
    "pinned": (JOBS, None, ("p", "j", "p", "P"), "Next log"),
    "zoomed_log": (JOBS, None, ("enter",), "epoch 13"),
    "open_array": (JOBS, None, ("j", "right", "j", "j"), "has not started"),
    "filter": (JOBS, None, ("slash", *"state:fail"), "2 of 33"),
    "cancel_marked": (JOBS, None, ("asterisk", "c"), "Skipped"),
    "columns": (JOBS, None, ("o",), "Columns and order"),
    "light": (JOBS, None, ("t",), "epoch 13"),
    "cancel": (JOBS, None, ("c",), "Cancel job"),
    "submit": (JOBS, None, ("s",), "The script appears"),
    "help": (JOBS, None, ("question_mark",), "submit a script"),
    "refused_key": (JOBS, REFUSAL, (), "epoch 13"),
    "empty": ([], None, (), "No jobs"),
}


@pytest.fixture(autouse=True)
def _fixed_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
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
        view = pilot.app.view
        await user.until(lambda: view.pane.selection is None or view.pane.selection.job is view.grid.current)
        await user.see_no("Reading the")
        pilot.app.clear_notifications()
        await user.see_no("Results will be pulled")
        for entry in pilot.app.screen.query(Input):
            entry.cursor_blink = False

    assert snap_compare(SlurmtuiApp(workspace_of(jobs, refusal)), terminal_size=size, run_before=arrange)
