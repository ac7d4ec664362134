"""Thousands of random keys, clicks and resizes, on a connection that keeps failing."""

import asyncio
import gc
import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from textual.widgets import Input

from slurmtui.config.keys import ACTIONS
from slurmtui.tui.dialogs.add_cluster import AddCluster
from slurmtui.tui.dialogs.dialog import Dialog
from slurmtui.tui.dialogs.questions import Confirm
from tests.sandbox.samples import submit_samples

# In parts that run side by side.
WALKS, STEPS = 4, 1250
SEED = int(os.environ.get("SLURMTUI_SEED", "1"))
SCREENS = {"JobsView", "FilesView", "TransfersView", "NodesView", "Confirm", "Ask"}
SIZES = [(80, 24), (140, 40), (80, 24), (140, 40), (40, 12), (220, 60), (20, 6), (100, 10), (5, 3)]
# A question can appear just as a key is on its way, so y is pressed only on purpose.
KEYS = [key for action in ACTIONS.values() for key in action.keys.split(",") if key not in ("q", "y", "Y")]
KEYS += ["escape", "j", "enter"] * 6 + [*"1cHQs"] * 2
# With no / ~ . or :, what is typed names no other folder or host.
TEXT = [*"abcdefghijklmnopqrstuvwxz0123456789-_*[]'\"$é", "space"]
FIELD_KEYS = ["enter", "escape", "tab", "up", "down", "left", "right", "backspace"] * 4
FIELD_KEYS += ["home", "ctrl+u", "ctrl+s", "ctrl+t"]
WATCHED = re.compile(r"\b(?:JobId|JobState|TimeLimit|Restarts|Dependency|StartTime)=\S+|Reason=JobHeld\w+")


class Cat:
    """Walks over the keyboard. It agrees to no change on alpha, and stays inside the test's folders."""

    def __init__(self, sandbox, laptop, links, seed):
        self.random = random.Random(seed)
        self.links = links
        self.home = sandbox.user.home
        self.folders = (self.home, laptop.folder, Path.home())
        self.screens = Counter()

    @property
    def has_further_to_go(self):
        """A walk that has missed a screen by chance goes on for a while."""
        return self.screens.total() < (STEPS if self.screens.keys() >= SCREENS else 3 * STEPS)

    async def step(self, user):
        self.screens[type(user.app.screen).__name__] += 1
        roll = self.random.random()
        if await self._turn_back(user):
            return
        if roll < 0.004:
            link = self.random.choice(self.links)
            self.random.choice([link.drop, link.drop, link.freeze])()
        elif roll < 0.02:
            await user.pilot.resize_terminal(*self.random.choice(SIZES))
        elif roll < 0.10:
            spot = tuple(self.random.randrange(extent) for extent in user.app.size)
            await user.pilot.click(offset=spot, times=self.random.choice([1, 1, 2]))
        else:
            await user.strike(self._key(user))

    def _key(self, user):
        screen = user.app.screen
        if isinstance(screen, Confirm):
            may_concern_alpha = "alpha" in screen._text or " more" in screen._text
            if not may_concern_alpha and self.random.random() < 0.4:
                return "y"
            return self.random.choice(KEYS)
        # Pages ignore most keys, and would take up the run.
        if (
            isinstance(screen, Dialog)
            and type(screen).__name__ != "SubmitForm"
            and self.random.random() < 0.15
        ):
            return "escape"
        if isinstance(user.app.focused, Input):
            has_ports = getattr(screen, "heading", "").startswith("Forward")
            return self.random.choice([key for key in TEXT if not (has_ports and key.isdigit())] + FIELD_KEYS)
        return "q" if self.random.random() < 0.001 else self.random.choice(KEYS)

    async def _turn_back(self, user):
        app = user.app
        if isinstance(app.screen, AddCluster):
            await user.press("escape")
        elif isinstance(app.focused, Input) and self._is_outside(app.focused.value):
            await user.press("end", "ctrl+u")
        elif (
            app.screen is app.files and (folder := app.files.listing.folder) and self._is_outside(folder.path)
        ):
            app.files.listing.go(folder.cluster, str(self.home))
        else:
            return False
        return True

    def _is_outside(self, path):
        return path.startswith("/") and not any(map(Path(path).is_relative_to, self.folders))


def long_lived_jobs(sandbox):
    """Jobs on alpha that stay as they are unless somebody changes them."""
    running = sandbox.sbatch("alpha", "echo loss=1; sleep 3000", "--time=60")
    failed = sandbox.sbatch("alpha", "false")
    array = sandbox.sbatch("alpha", "sleep 3000", "--array=0-3%2", "--time=60")
    jobs = [
        running,
        array,
        sandbox.sbatch("alpha", "true", "--hold"),
        sandbox.sbatch("alpha", "true", "--begin=now+1day"),
        sandbox.sbatch("alpha", "true", f"--dependency=afterok:{failed}"),
    ]
    for job in (running, f"{array}_0", f"{array}_1"):
        sandbox.wait_for("alpha", job, "RUNNING")
    sandbox.wait_for("alpha", failed, "FAILED")
    return jobs


def as_slurm_has(sandbox, jobs):
    return {job: WATCHED.findall(sandbox.run("alpha", "scontrol", "show", "job", job)) for job in jobs}


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(SEED, SEED + WALKS))
async def test_random_input_raises_nothing_and_changes_no_job_unasked(sandbox, laptop, monkeypatch, seed):
    jobs = long_lived_jobs(sandbox)
    submit_samples(sandbox)
    before = as_slurm_has(sandbox, jobs)
    laptop.file("xdg-open", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{laptop.folder}:{os.environ['PATH']}")
    monkeypatch.chdir(laptop.folder)
    unhandled = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))

    with sandbox.link("alpha") as first, sandbox.link("beta", rtt_ms=30) as second:
        sandbox.add_alias("shaky-alpha", first)
        sandbox.add_alias("shaky-beta", second)
        laptop.configure(alpha={"host": "shaky-alpha"}, beta={"host": "shaky-beta"})
        cat = Cat(sandbox, laptop, [first, second], seed)
        while cat.has_further_to_go:
            async with laptop.app() as user:
                await user.until(lambda: user.app.view.grid.rows, "the jobs")
                while cat.has_further_to_go and not user.has_ended:
                    await cat.step(user)

    # A task's lost exception is reported only when the task is collected.
    gc.collect()
    assert unhandled == []
    assert as_slurm_has(sandbox, jobs) == before
    assert cat.screens.keys() >= SCREENS
