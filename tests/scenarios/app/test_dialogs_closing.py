"""A dialog can be closed at any moment, also just as its work ends."""

import asyncio

import pytest
from textual.widgets import Static

from slurmtui.model.question import AnswerKind, Question
from slurmtui.tui.dialogs.dialog import Dialog


class Lingering(Static):
    """Holds the dialog open between the loss of its other children and its own end."""

    async def on_unmount(self):
        dialog = self.screen
        while dialog.query("#result"):
            await asyncio.sleep(0)
        dialog.arrived.set()
        await asyncio.wait([dialog.worker._task])


class Waiting(Dialog):
    def compose_body(self):
        yield Static("waiting", id="result")
        yield Lingering()

    def on_mount(self):
        self.arrived = asyncio.Event()
        self.worker = self.run_worker(self._show_result())

    async def _show_result(self):
        await self.arrived.wait()
        self.query_one("#result").update("done")


async def test_a_result_that_arrives_while_its_dialog_closes_is_dropped(offline_laptop):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        user.app.push_screen(dialog := Waiting())
        await user.see("waiting")
        await user.strike("escape")
        await user.until(lambda: dialog.worker.is_finished)
        assert dialog.worker.is_cancelled
        await user.press("question_mark")
        await user.see("Keys")


@pytest.mark.timeout(30)
async def test_the_driver_reports_a_crash_and_does_not_wait_for_its_key(offline_laptop):
    has_returned = False
    with pytest.raises(ZeroDivisionError):
        async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
            user.app.call_later(lambda: 1 / 0)
            await user.strike("j")
            has_returned = True
    assert has_returned


async def test_a_question_that_interrupts_typing_is_not_answered_by_it(offline_laptop):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        question = Question(host="me@alpha", prompt="Trust this key?", kind=AnswerKind.YES_OR_NO)
        asking = asyncio.create_task(user.app._prompter.ask(question))
        await user.see("Trust this key?")
        for stray in ("y", "n", "yesterday"):
            await user.type(stray)
            assert "yesterday" not in user.screen
            await user.press("enter")
            await user.see("Trust this key?", "type yes or no")
        assert not asking.done()
        await user.type("yes")
        await user.press("enter")
        assert await asking == "yes"

        asking = asyncio.create_task(user.app._prompter.ask(question))
        await user.see("type yes or no")
        await user.type("no")
        await user.press("enter")
        assert await asking is None
