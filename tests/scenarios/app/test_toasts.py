"""Passing messages on a small screen."""

import asyncio
import gc
from functools import partial

import pytest
from textual._styles_cache import StylesCache
from textual.events import MouseDown
from textual.widget import Widget
from textual.widgets._toast import Toast

from slurmtui.tui.app import SlurmtuiApp
from slurmtui.tui.toasts import toast


async def test_older_success_toasts_give_way_and_errors_stay(offline_laptop):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        toast(user.app, "the disk is full", "error", 60)
        for number in range(6):
            toast(user.app, f"news {number}", seconds=60)
            await user.see(f"news {number}")
        await user.see_no("news 2")
        await user.see("the disk is full", "news 3", "news 4", "news 5")


@pytest.mark.parametrize("size", [(80, 24), (140, 40)])
async def test_a_toast_that_only_just_wraps_hides_neither_its_end_nor_the_next_one(offline_laptop, size):
    widest = size[0] * 7 // 10
    async with offline_laptop.configure(box={"scheduler": "process"}).app(size) as user:
        for length in range(widest - 8, widest):
            toast(user.app, f" end{length}".rjust(length, "x"), "error", 60)
            await user.see(f"end{length}")
            toast(user.app, f"news {length}", seconds=60)
            await user.see(f"end{length}", f"news {length}")
            user.app.clear_notifications()
            await user.see_no(f"news {length}")


async def test_the_newest_toast_shows_when_trouble_fills_the_screen(offline_laptop):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        for number in range(8):
            toast(user.app, f"{'word ' * 30}\ntrouble {number}", "error", 60)
            await user.see(f"trouble {number}")


@pytest.mark.long
async def test_toasts_and_dialogs_that_have_gone_leave_nothing_behind(offline_laptop):
    def kept():
        gc.collect()
        alive = gc.get_objects()
        drawings, widgets = (sum(isinstance(each, kind) for each in alive) for kind in (StylesCache, Widget))
        return len(asyncio.all_tasks()), drawings - widgets

    async def churn(numbers):
        for number in numbers:
            toast(user.app, f"news {number}", seconds=60)
            await user.see(f"news {number}")
        await user.press("question_mark")
        await user.see("Keys")
        await user.press("escape")

    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        await churn(range(10, 16))
        tasks, orphans = kept()
        await churn(range(20, 40))
        await user.until(lambda: (now := kept())[0] <= tasks + 5 and now[1] <= orphans + 5, "no leak")


@pytest.mark.timeout(30)
async def test_a_toast_whose_time_runs_out_while_it_is_built_freezes_nothing(offline_laptop, monkeypatch):
    build, built = Toast.__init__, []

    def build_slowly(self, notification):
        if notification.message == "late":
            notification.raised_at -= 2 * notification.timeout
            built.append(self)
        build(self, notification)

    monkeypatch.setattr(Toast, "__init__", build_slowly)
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        toast(user.app, "late")
        await user.until(lambda: built and built[0].is_mounted and not built[0].is_attached, "it to go")
        toast(user.app, "still here")
        await user.see("still here")


async def test_an_app_that_is_closing_starts_no_announcements(offline_laptop, monkeypatch):
    close_screens, start_notifications = SlurmtuiApp._close_all, SlurmtuiApp._start_notifications
    came_due = asyncio.Event()

    async def close_as_the_timer_fires(self):
        start_notifications(self)
        came_due.set()
        await close_screens(self)

    monkeypatch.setattr(SlurmtuiApp, "_start_notifications", lambda self: None)
    monkeypatch.setattr(SlurmtuiApp, "_close_all", close_as_the_timer_fires)
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        await user.see("box")
    assert came_due.is_set()
    assert user.app.monitor._notifications is None


async def test_a_click_on_a_toast_that_has_just_gone_does_no_harm(offline_laptop):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        toast(user.app, "soon gone", seconds=60)
        await user.see("soon gone")
        shown = user.app.screen.query_one(Toast)
        x, y = shown.content_region.offset
        click = partial(MouseDown, None, x, y, 0, 0, 1, False, False, False)
        await user.app.on_event(click())
        assert user.app.ALLOW_SELECT
        # Until the next layout, it is still what lies under the mouse.
        with user.app.batch_update():
            await shown.remove()
            assert user.app.screen.get_widget_at(x, y)[0] is shown
            await user.app.on_event(click())
        await user.see_no("soon gone")
