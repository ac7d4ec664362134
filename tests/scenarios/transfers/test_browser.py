"""The file browser, by key, on a real job's folder."""

import os
import sys

import pytest

from slurmtui.remote.files.shell import ShellFiles
from tests.sandbox import wait_until
from tests.support.browsing import answer, browse, names, point_at, start_job
from tests.support.driver import eventually
from tests.support.terminal import Terminal


@pytest.mark.long
@pytest.mark.parametrize("alias", ["alpha", "single"])
async def test_walking_sorting_and_filtering(sandbox, laptop, alias):
    files = {
        "ckpt/epoch_10.pt": "x" * 3072,
        "ckpt/epoch_2.pt": "",
        "big.txt": "b" * 999,
        "a.txt": "a",
        ".env": "",
    }
    job, folder = start_job(sandbox, files)
    (folder / "latest").symlink_to("ckpt")
    laptop.configure("beta", site={"host": alias})
    async with laptop.app() as user:
        await browse(user, f"site:{job}")
        await user.see(f"› {folder.name}", "4 items, 1 hidden", "latest/ -> ckpt", "epoch_2.pt")
        await user.press("equals_sign")
        await user.see_row("ckpt", "3.0 KiB")
        await user.press("full_stop", "greater_than_sign")
        assert names(user) == ["ckpt", "latest", "big.txt", "a.txt", ".env"]
        await user.press("greater_than_sign")
        assert names(user)[0] == "latest"
        await user.press("less_than_sign", "slash")
        assert names(user)[-1] == "latest"
        await user.type("*.TXT")
        await user.see("2 of 5")
        await user.press("escape", "greater_than_sign")
        await point_at(user, "latest")
        await user.press("l")
        await user.until(lambda: names(user) == ["epoch_2.pt", "epoch_10.pt"])
        await user.press("h")
        await user.until(lambda: "latest" in user.cursor_row)

        await answer(user, "colon", "Go to", "nowhere")
        await user.see("nowhere does not exist")
        await user.press("escape")
        await answer(user, "colon", "Go to", "beta:/etc/passwd")
        await user.see("beta:/ › etc", "root:x:0:0")
        await user.pilot.click(offset=(3, 1))
        await user.until(lambda: "etc/" in user.cursor_row and "usr" in names(user))
        await user.press("1")
        await user.see("s Submit")
        await user.press("2")
        await user.see("usr/")


@pytest.mark.long
async def test_what_the_job_writes_appears_and_stands_out(sandbox, laptop):
    script = (
        "until [ -e in/go ]; do sleep 0.2; done; echo step,loss > new.csv; echo 1,0.25 >> new.csv; sleep 300"
    )
    job, folder = start_job(sandbox, {"in/old.txt": "", "old.txt": "old"}, script)
    async with laptop.app((80, 24)) as user:
        await browse(user, f"alpha:{job}")
        await point_at(user, "old.txt")
        (folder / "in/go").touch()
        await user.see("• new.csv")
        assert "old.txt" in user.cursor_row and "•" not in user.cursor_row
        await user.press("k")
        await user.see("step loss", "1 0.25", f"changed during job {job}")
        await user.press("F")
        await user.see("1,0.25", "following")
        with (folder / "new.csv").open("a") as file:
            file.write("2,0.125\n")
        await user.see("2,0.125")
        await user.press("e", "o", "d")
        await eventually((laptop.downloads / f"alpha-{job}/new.csv").exists)
        await user.press("escape")
        await user.see("2 0.125")


@pytest.mark.long
async def test_a_preview_reads_only_what_it_shows(sandbox, laptop, monkeypatch):
    files = {f"a{number:02}.txt": f"text {number}" for number in range(40)}
    job, _ = start_job(
        sandbox, files | {"z.py": "".join(f"line_{number} = 1\n" for number in range(200_000))}
    )
    reads, read = [], ShellFiles.read
    monkeypatch.setattr(ShellFiles, "read", lambda self, *asked: reads.append(asked) or read(self, *asked))
    async with laptop.app() as user:
        await browse(user, f"alpha:{job}")
        await user.type("j" * 40)
        await user.see("line_30 = 1")
        assert len(reads) < 10 and sum(length for path, _, length in reads if path.endswith("z.py")) < 10_000
        await user.press("enter")
        while "line_1000 " not in user.screen and user.app.focused.scroll_y < 1000:
            await user.press("pagedown")
        await user.see("line_1000 ")
        assert sum(length for _, _, length in reads) < 1_000_000


@pytest.mark.long
async def test_odd_entries_work_or_say_why_not(sandbox, laptop):
    odd = ["-rf", "two\nlines", "caf\udce9", "[b]old $(x)"]
    job, folder = start_job(sandbox, {f"{name}/{name}": f"inside {index}" for index, name in enumerate(odd)})
    (folder / "locked").mkdir(0o700)
    (folder / "broken").symlink_to("/no/where")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    async with laptop.app() as user:
        await browse(user, f"alpha:{job}")
        await user.see("two\\nlines/", "caf\\xe9/", "[b]old $(x)/")
        for index, name in enumerate(odd):
            await point_at(user, name)
            await user.press("enter")
            await user.see(f"inside {index}")
            await user.press("d")
            await eventually((laptop.downloads / f"alpha-{job}" / name / name).exists)
            await user.press("backspace")
        for name, text in [
            ("broken", "broken symlink"),
            ("pipe", "A socket, pipe"),
            ("loop", "broken symlink"),
        ]:
            await point_at(user, name)
            await user.see(text)
            await user.press("e")
            await user.see(f"{name} ", "is not a file")
        await point_at(user, "locked")
        await user.press("l")
        await user.see("› locked", "Permission denied")


@pytest.mark.long
async def test_a_huge_folder_shows_rows_before_it_is_all_listed(sandbox, laptop, monkeypatch):
    job, folder = start_job(sandbox, {})
    sandbox.run("alpha", "sh", "-c", "seq -f part_%.0f 100000 | xargs touch", cwd=folder)
    shown_before, listing = [], ShellFiles.list
    async with laptop.app() as user:

        def noting(self, path, limit=None):
            shown_before.append(len(names(user)))
            return listing(self, path, limit)

        monkeypatch.setattr(ShellFiles, "list", noting)
        await browse(user, f"alpha:{job}")
        await user.see("100,000 items")
        assert shown_before[:2] == [0, 2000] and "part_1 " in user.cursor_row
        await user.press("G")
        await user.until(lambda: "part_100000" in user.cursor_row)
    sandbox.run("alpha", "find", ".", "-type", "f", "-delete", cwd=folder)


@pytest.mark.long
async def test_the_pane_shows_each_jobs_folder_and_leads_into_the_browser(sandbox, laptop):
    first, _ = start_job(sandbox, {"results/one.txt": "first text"})
    second, _ = start_job(sandbox, {"two.txt": ""}, cluster="beta")
    async with laptop.app() as user:
        await user.go_to(f"beta:{second}")
        await user.press("right_square_bracket", "right_square_bracket")
        await user.see("two.txt")
        await user.go_to(f"alpha:{first}")
        await user.see("results/")
        await user.press("tab", "enter")
        await user.see("one.txt")
        await user.press("enter")
        await user.see("› results", "first text")


@pytest.mark.long
async def test_a_file_is_opened_here_unless_that_would_run_it(sandbox, laptop, monkeypatch):
    job, _ = start_job(sandbox, {"plots/loss.png": b"\x89PNG\r\n", "plots/trap.desktop": "[Desktop Entry]"})
    opened = laptop.folder / "opened"
    laptop.file(
        "open" if sys.platform == "darwin" else "xdg-open", f'#!/bin/sh\necho "$1" >>{opened}\n'
    ).chmod(0o755)
    monkeypatch.setenv("PATH", f"{laptop.folder}:{os.environ['PATH']}")
    async with laptop.app() as user:
        await browse(user, f"alpha:{job}")
        await user.press("l")
        await point_at(user, "trap.desktop")
        await user.press("o")
        await user.see("was not opened")
        await user.press("k", "o")
        await eventually(lambda: opened.exists() and opened.read_text())
    assert opened.read_text() == f"{laptop.downloads}/alpha-{job}/plots/loss.png\n"


@pytest.mark.long
def test_an_edit_is_written_back_unless_the_file_changed_meanwhile(sandbox, laptop):
    _, folder = start_job(sandbox, {"run it.sh": "one\n"})
    (script := folder / "run it.sh").chmod(0o750)
    # It shows the file's last line, since what earlier editors printed is still on the screen.
    greeting = 'echo "$1 editing $(tail -n 1 "$2")"'
    editor = laptop.file("editor", f'#!/bin/sh\n{greeting}; read -r line; echo "$line" >>"$2"\n')
    editor.chmod(0o755)
    with Terminal(
        ["env", "-u", "VISUAL", f"EDITOR={editor} now", *laptop.argv("-c", "alpha")], (140, 40)
    ) as terminal:
        terminal.see("● Running")
        terminal.press("f")
        terminal.see("run it.sh")
        terminal.press("e")
        terminal.see("now editing one")
        terminal.press("two", "Enter")
        terminal.see("Saved run it.sh")
        assert (script.read_text(), script.stat().st_mode & 0o777) == ("one\ntwo\n", 0o750)

        terminal.press("e")
        terminal.see("now editing two")
        script.write_text("somebody else's\n")
        terminal.press("three", "Enter")
        terminal.see("Your version is kept")
        assert script.read_text() == "somebody else's\n"
        assert [path.read_text() for path in laptop.state.glob("edits/*/*")] == ["one\ntwo\nthree\n"]

        terminal.press("e")
        terminal.see("now editing somebody")
        terminal.press("C-c")
        terminal.see("is unchanged")
        terminal.press("q")
        wait_until(lambda: "exit=0" in terminal.screen)


def test_saving_a_script_in_place_asks_while_a_job_runs(sandbox, laptop):
    _, folder = start_job(sandbox, {"run.sh": "one\n"})
    os.link(script := folder / "run.sh", folder / ".twin")
    argv = ["env", "-u", "VISUAL", "EDITOR=sed -i s/one/two/", *laptop.argv("-c", "alpha")]
    with Terminal(argv, (80, 24)) as terminal:
        terminal.see("● Running")
        terminal.press("f")
        terminal.see("run.sh")
        for key, outcome, content in (("n", "Your version is kept", "one\n"), ("y", "Saved run.sh", "two\n")):
            terminal.press("e")
            terminal.see("Save run.sh in place?")
            terminal.press(key)
            terminal.see(outcome)
            assert script.read_text() == content
            assert [path.read_text() for path in laptop.state.glob("edits/*/*")] == ["two\n"]


@pytest.mark.long
async def test_read_only_refuses_edits_and_uploads(sandbox, laptop):
    job, folder = start_job(sandbox, {"a.txt": "a"})
    laptop.configure("alpha", alpha={"read_only": True})
    async with laptop.app() as user:
        await browse(user, f"alpha:{job}")
        await user.press("e")
        await user.see("alpha is read-only")
        user.app.clear_notifications()
        await user.see_no("read-only")
        await answer(user, "u", "They go to", str(laptop.config))
        await user.see("alpha is read-only")
    assert os.listdir(folder) == ["a.txt"]
