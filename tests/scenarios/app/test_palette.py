"""The palette, when a second click, key or screen comes before the first has had its effect."""

import itertools

import pytest
from textual.command import CommandList, CommandPalette

from slurmtui.tui.dialogs.pages import Page
from slurmtui.tui.theme import paragraph

GESTURES = {
    "choose": lambda palette: palette.query_one(CommandList).action_select(),
    "leave": lambda palette: palette.call_later(palette.run_action, "escape"),
}


async def offer_the_theme(user):
    await user.press("ctrl+p")
    await user.type("theme")
    palette = user.app.screen
    assert isinstance(palette, CommandPalette)
    choices = palette.query_one(CommandList)

    def has_settled():
        searching = any(worker.node is palette for worker in user.app.workers)
        option = choices.highlighted_option
        return not searching and option and option.hit.text == "Theme"

    await user.until(has_settled)
    return palette


@pytest.mark.long
@pytest.mark.parametrize(("first", "second"), list(itertools.product(GESTURES, repeat=2)))
async def test_it_closes_once_and_acts_at_most_once(laptop, monkeypatch, first, second):
    async with laptop.configure("alpha").app() as user:
        acted = []
        monkeypatch.setattr(user.app, "action_theme", lambda: acted.append(True))
        await user.press("3")
        below = user.app.screen
        palette = await offer_the_theme(user)
        GESTURES[first](palette)
        GESTURES[second](palette)
        await user.until(lambda: not palette.is_running)
        await user.press("question_mark", "escape")
        assert user.app.screen is below
        assert len(acted) in {int(first == "choose"), int(second == "choose")}


async def test_it_does_not_close_a_dialog_that_has_just_covered_it(laptop):
    async with laptop.configure("alpha").app() as user:
        palette = await offer_the_theme(user)
        GESTURES["leave"](palette)
        user.app.push_screen(Page("A question", lambda: paragraph("Your code?")))
        await user.see("Your code?")
        await user.press("escape")
        await user.until(lambda: user.app.screen is user.app.view)
