"""Passing messages on a small screen."""

from slurmtui.tui.toasts import toast


async def test_older_good_news_gives_way_and_trouble_stays(offline_laptop):
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        toast(user.app, "the disk is full", "error", 60)
        for number in range(6):
            toast(user.app, f"news {number}", seconds=60)
            await user.see(f"news {number}")
        await user.see_no("news 2")
        await user.see("the disk is full", "news 3", "news 4", "news 5")
