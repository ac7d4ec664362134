"""What only a real terminal shows."""

import re
from functools import partial

import pytest

from tests.sandbox import wait_until
from tests.support.terminal import Terminal
from tests.support.twins import NAME, start_twins


def test_the_app_runs_ignores_pasted_keys_and_quits(sandbox, laptop):
    twins = start_twins(sandbox)
    with Terminal(laptop.argv("-c", "beta")) as terminal:
        terminal.see(NAME, "first line from beta")
        terminal.paste("cyq")
        terminal.press("?")
        terminal.see("submit a script")
        assert sandbox.state("beta", twins.id) == "RUNNING"
        terminal.press("q")
        terminal.see("first line from beta")
        terminal.press("q")
        terminal.see("exit=0")


def test_keys_typed_in_a_burst_reach_the_form_and_never_cancel(sandbox, laptop):
    twins = start_twins(sandbox)
    with Terminal(laptop.argv("-c", "beta")) as terminal:
        terminal.see("first line from beta")
        terminal.type("copyscy.sh\tqueue")
        terminal.see("Script     cy.sh ", "Arguments  queue")
    assert sandbox.state("beta", twins.id) == "RUNNING"


def test_the_app_opens_on_a_login_node_with_no_config(sandbox, laptop):
    laptop.config = None
    variables = [f"{name}={value}" for name, value in sandbox.clusters["alpha"].variables.items()]
    script = laptop.file("here.sh", "#!/bin/sh\necho running here\nsleep 300\n")
    with Terminal(["env", *variables, *laptop.argv()], cwd=laptop.folder) as terminal:
        terminal.see("● local")
        terminal.press("s")
        terminal.see("Submit a job")
        terminal.type(script.name)
        terminal.press("Enter")
        terminal.see("● Running", "running here")


def test_cancel_asks_on_the_terminal(sandbox, laptop):
    twins = start_twins(sandbox)
    with Terminal(laptop.argv("cancel", f"alpha:{twins.id}")) as terminal:
        terminal.see(f'Cancel alpha:{twins.id} "{NAME}" (running)? [y/N]')
        terminal.press("y", "Enter")
        terminal.see("cancelled", "exit=0")
    assert (sandbox.state("alpha", twins.id), sandbox.state("beta", twins.id)) == ("CANCELLED", "RUNNING")


def test_a_log_or_a_name_cannot_set_the_title(sandbox, laptop):
    title = "\033]2;taken\007"
    job = sandbox.sbatch(
        "alpha", rf"printf '{title}\033[31mred\n'", "-J", f"x{title}", cwd=sandbox.folder("t")
    )
    sandbox.wait_for("alpha", job, "COMPLETED")
    for command, shown in (("logs", "red"), ("info", r"x\x1b]2;taken\x07")):
        with Terminal(laptop.argv(command, f"alpha:{job}"), size=(100, 40)) as terminal:
            terminal.see(shown, "exit=0")
            assert terminal.title != "taken"


@pytest.mark.long
@pytest.mark.parametrize("oddity", ["resized", "no alternate screen"])
def test_nothing_of_the_app_stays_above_a_shell_or_after_it(offline_laptop, tmp_path, oddity):
    laptop = offline_laptop.configure(box={"scheduler": "process"})
    script = laptop.file("a.sh", "#!/bin/sh\necho first line; sleep 300\n")
    job = laptop.run("submit", script, "--workdir", tmp_path).stdout.strip()
    after_enter = ["sh", "-c", 'echo earlier output; read line; exec "$@"', "sh", *laptop.argv()]
    try:
        with Terminal(after_enter, size=(80, 24)) as terminal:
            terminal.see("earlier output")
            if oddity == "no alternate screen":
                terminal.tmux("set-option", "-w", "alternate-screen", "off")
            terminal.press("Enter")
            terminal.see("first line")
            if oddity == "resized":
                terminal.tmux("resize-window", "-x", "160", "-y", "45")
                terminal.see("─" * 90)
            terminal.press("S")
            terminal.see("Entering")
            assert not re.search("─|Running|first line", terminal.screen), terminal.screen
            terminal.type("exit\n")
            terminal.see("first line")
            terminal.press("q")
            terminal.see("exit=0")
            assert not re.search("─|Running|first line", terminal.screen), terminal.screen
            if oddity == "resized":
                assert "earlier output" in terminal.tmux("capture-pane", "-p", "-S-")
    finally:
        laptop.run("cancel", job, "--yes")


@pytest.mark.long
def test_moving_and_scrolling_paint_each_row_in_its_place(sandbox, laptop):
    for number in range(16):
        sandbox.sbatch("alpha", "true", "--hold", f"--job-name=held-{number:02}")

    def rows():
        return re.findall(r"^(.) .*?  held-(\d\d) ", terminal.screen, re.MULTILINE)

    def shows_cursor_on(number):
        shown = rows()
        top = int(shown[0][1])
        return shown == [("▌" if n == number else " ", f"{n:02}") for n in range(top, top - len(shown), -1)]

    with Terminal(laptop.argv("-c", "alpha")) as terminal:
        terminal.see("16 pending", "held-15")
        for key, number in (("j", 14), ("j", 13), ("G", 0), ("k", 1), ("g", 15)):
            terminal.press(key)
            wait_until(partial(shows_cursor_on, number), what=f"the cursor on {number}")
            assert 5 < len(rows()) < 16 and "Log  Info" in terminal.screen
