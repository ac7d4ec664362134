"""The tests' own view of the app."""

import pytest

from slurmtui.tui.toasts import toast


@pytest.mark.parametrize(
    ("show", "text"),
    [(lambda app: app.action_help(), "Keys"), (lambda app: toast(app, "news", seconds=60), "news")],
    ids=["a dialog", "a toast"],
)
async def test_see_no_does_not_pass_for_what_is_about_to_be_drawn(offline_laptop, show, text):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        await user.see_no(text)
        show(user.app)
        with pytest.raises(TimeoutError):
            await user.see_no(text, timeout=1)
        await user.see(text)
