"""Drawing a log, and the keys that move in it."""

import os
import re

import pytest

from slurmtui.remote.files.shell import ShellFiles
from tests.sandbox import wait_until
from tests.support.logs import log_lines, see_lines, start_job, watch
from tests.support.terminal import Terminal

NUMBERED = "seq -f 'line %.0f.'"
HOSTILE = r"printf '\033]2;taken\007\033]52;c;dGFrZW4=\007\033Ptmux;taken\033\\\033[31mred\033[0m\n'"


def colour_of(user, text):
    strips = user.app.screen._compositor.render_strips()
    return next(part.style.color for strip in strips for part in strip if part.text == text)


async def search(user, text):
    await user.press("slash")
    await user.see("Search the log")
    await user.type(text)
    await user.press("enter")


async def test_a_match_stays_in_view_when_the_pane_shrinks(sandbox, laptop):
    job = start_job(sandbox, "seq 200; echo Needle; seq 200; echo the end")
    async with laptop.app((80, 60)) as user:
        await user.go_to(job.ref)
        await user.see("the end")
        await user.press("l")
        await search(user, "needle")
        await user.see("▶Needle")
        await user.pilot.resize_terminal(80, 20)
        await user.until(lambda: user.has_drawn and len(user.screen.split("\n")) == 20, "the new size")
        await user.see("▶Needle")


async def test_colour_bars_and_odd_bytes_are_drawn_as_a_terminal_draws_them(sandbox, laptop):
    job = start_job(
        sandbox,
        r"""printf '\033[38;2;1;200;3mgreen\033[0m [b]plain[/b]\r\na\tb 漢字 \377\n'
        printf '\router 1/2\n\rinner 10%%\033[A'; gate next
        printf '\n\rinner 99%%\033[A\router 2/2\n\nunfinished caf\303'; gate last; printf '\251'""",
    )
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await see_lines(user, "green [b]plain[/b]", "a       b 漢字 \ufffd", "outer 1/2", "inner 10%")
        assert colour_of(user, "green").triplet == (1, 200, 3)
        job.open("next")
        await see_lines(user, "a       b 漢字 \ufffd", "outer 2/2", "inner 99%", "unfinished caf")
        job.open("last")
        await see_lines(user, "inner 99%", "unfinished café")


async def test_a_line_of_50_mb_is_shown_without_reading_it(sandbox, laptop, monkeypatch):
    job = start_job(sandbox, r"echo before; head -c 50000000 /dev/zero | tr '\0' x; printf 'END\nafter\n'")
    wait_until(lambda: job.log.stat().st_size > 50_000_015)
    reads = watch(monkeypatch, ShellFiles, "read")
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await user.see("xxx› after")
        await user.press("l", "w")
        await user.until(lambda: "xEND after" in re.sub("(?<=[xEN]) (?=[END])", "", user.text), "its end")
        await user.press("g")
        await user.see("before xxx")
    # Those at the end only ask whether there is more.
    assert sum(length for _, offset, length in reads if offset < 49_990_000) < 5_000_000


async def test_following_pausing_wrapping_stderr_zoom_copy_and_save(sandbox, laptop):
    wide = "a" * 100 + " its end"
    job = start_job(sandbox, f"{NUMBERED} 200; echo oops >&2; gate go; echo {wide}", "--error=errors.txt")
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await user.see("line 200.", "following")
        # Zoomed, as the pane's height otherwise depends on how many jobs the account has.
        await user.press("l", "z")
        await user.until(lambda: len(log_lines(user)) == 20, "the whole screen")
        await user.press("k")
        await user.see("paused 99%")
        paused = log_lines(user)
        job.open("go")
        await user.see("paused 94%")
        assert log_lines(user) == paused
        await user.press("y")
        assert user.app.clipboard.split("\n") == paused
        await user.press("Y")
        assert user.app.clipboard == str(job.log)
        user.app.clear_notifications()

        await user.press("F")
        await user.see("aaa›", "following")
        await user.press("right", "right")
        await user.see("‹aaa", "its end")
        await user.press("w")
        await see_lines(user, "line 200.", wide[:78], wide[78:])
        await user.press("z")
        await user.until(lambda: 0 < len(log_lines(user)) < 17, "the pane under the grid")
        await user.press("e")
        await user.see("oops", "errors.txt · stderr")
        await user.press("e")
        await user.see("line 200.")
        await user.press("d")
        (saved,) = await user.until(lambda: list(laptop.downloads.rglob(job.log.name)), "the saved log")
        assert saved.read_bytes() == job.log.read_bytes()


@pytest.mark.long
async def test_scrolling_back_loads_what_is_earlier_up_to_the_first_byte(sandbox, laptop):
    job = start_job(sandbox, f"seq -f 'line %.0f. {'x' * 400}' 600")
    wait_until(lambda: b"line 600." in job.log.read_bytes())
    async with laptop.app() as user:
        await user.go_to(job.ref)
        await user.press("z")
        await user.see("line 570.", "line 600.")
        assert user.app.view.pane.body.window.screen.start > 0
        seen = set()
        while 1 not in seen:
            numbers = [int(line.split()[1][:-1]) for line in log_lines(user)]
            assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
            seen |= set(numbers)
            await user.press("pageup")
        assert seen == set(range(1, 601))


@pytest.mark.long
async def test_a_search_covers_the_whole_file_and_downloads_little_of_it(sandbox, laptop, monkeypatch):
    filler = f"{NUMBERED} 1000000"
    job = start_job(sandbox, f"for n in 1 2 3; do echo Needle $n; {filler}; done; echo the end")
    wait_until(lambda: job.log.read_bytes().endswith(b"the end\n"))
    async with laptop.app((80, 24)) as user:
        await user.go_to(job.ref)
        await user.see("the end")
        reads = watch(monkeypatch, ShellFiles, "read")
        await user.press("l")
        await search(user, "needle")
        await user.see("▶Needle 3")
        for key, shown in (("N", "▶Needle 2"), ("N", "▶Needle 1"), ("n", "▶Needle 2"), ("n", "▶Needle 3")):
            await user.press(key)
            await user.see(shown)
        await user.press("n")
        await user.see('No further match for "needle" below')
        size = job.log.stat().st_size
        assert sum(min(length, size - offset) for _, offset, length in reads) < size / 10
        await search(user, "NEEDLE")
        await user.see('No match for "NEEDLE"')
        await user.press("G")
        user.app.clear_notifications()
        await user.see("following", "line 999999.")


@pytest.mark.long
async def test_one_key_goes_to_the_last_error_in_either_stream(sandbox, laptop):
    crash = r"printf 'Traceback (most recent call last):\n%s: 0\n' KeyError ZeroDivisionError >&2"
    jobs = [start_job(sandbox, f"{crash}; {NUMBERED} 50000", *options) for options in ((), ("-e", "err"))]
    fine = start_job(sandbox, "echo val error: 0.12")
    async with laptop.app((80, 24)) as user:
        for job in jobs:
            await user.go_to(job.ref)
            await user.see(job.log.name, "line 50000.")
            await user.press("E")
            await user.see("▶ZeroDivisionError", "Traceback (most recent call last)")
            assert ("err · stderr" in user.text) == (job is jobs[1])
            await user.press("escape", "escape")
        await user.go_to(fine.ref)
        await user.press("E")
        await user.see(f"No error or traceback in the log of {fine.ref}")


@pytest.mark.long
async def test_four_logs_of_two_clusters_are_pinned_and_a_fifth_is_refused(sandbox, laptop):
    clusters = ("alpha", "beta", "alpha", "beta", "alpha")
    jobs = [
        start_job(sandbox, f"echo first of {number}; gate go; echo second of {number}", cluster=cluster)
        for number, cluster in enumerate(clusters)
    ]
    async with laptop.app((80, 24)) as user:
        await user.press("P")
        await user.see("No log is pinned")
        for job in jobs:
            user.app.clear_notifications()
            await user.see_no("inned")
            await user.go_to(job.ref)
            await user.press("p")
        await user.see("4 logs are pinned", "Unpin one first")
        await user.press("P")
        await user.see_row("first of 0", "first of 1")
        for job in jobs:
            job.open("go")
        await user.see_row("second of 0", "second of 1")
        await user.see_row("second of 2", "second of 3")
        await user.press("tab", "p")
        await user.see_row("first of 0", "first of 2")
        assert "of 1" not in user.text
        await user.press("escape")
        await user.see("second of 4")


@pytest.mark.parametrize("front", ["app", "command"])
def test_a_log_sets_neither_the_title_nor_the_clipboard(sandbox, laptop, front):
    job = start_job(sandbox, f"echo ready; gate go; {HOSTILE}")
    arguments = ("-c", "alpha") if front == "app" else ("logs", "-f", job.ref)
    with Terminal(laptop.argv(*arguments)) as terminal:
        terminal.see("ready")
        sent = terminal.record(laptop.folder / "sent")
        job.open("go")
        wait_until(lambda: sent.exists() and b"red" in sent.read_bytes())
        assert not re.search(rb"taken|dGFrZW4|\x1b[]P]", sent.read_bytes())
        assert terminal.title != "taken"
        assert front == "app" or b"\x1b[31mred" in sent.read_bytes()


def test_the_pager_gets_the_log_and_ctrl_c_in_it_ends_nothing(sandbox, laptop, monkeypatch):
    job = start_job(sandbox, f"{HOSTILE}; {NUMBERED} 30000; gate go; echo fresh")
    monkeypatch.setenv("PAGER", "less -P pager-prompt")
    with Terminal(laptop.argv("-c", "alpha")) as terminal:
        terminal.see("line 30000.")
        terminal.type("lv")
        terminal.see("red\nline 1.\n", "pager-prompt")
        terminal.press("C-c")
        job.open("go")
        # less drops what is typed while it handles an interrupt.
        wait_until(lambda: terminal.press("G") or "line 30000." in terminal.screen)
        assert "● alpha" not in terminal.screen
        assert terminal.title != "taken"
        terminal.press("q")
        terminal.see("● alpha", "fresh", "following")
        terminal.press("q")
        terminal.see("exit=0")


def test_a_pager_that_is_not_installed_is_named(sandbox, laptop):
    start_job(sandbox, "echo ready")
    with Terminal(["env", f"PAGER={os.devnull}/pager", *laptop.argv("-c", "alpha")]) as terminal:
        terminal.see("ready")
        terminal.type("lv")
        terminal.see("The pager could not be run", "● alpha")
