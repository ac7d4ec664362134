"""A machine with no scheduler, in the app and beside Slurm."""

import os
import signal
import subprocess

import pytest

from tests.sandbox import wait_until
from tests.support.terminal import Terminal
from tests.support.twins import FOLDER, NAME, script_for

BOX = {"host": "noisy", "scheduler": "process"}


@pytest.mark.long
def test_a_job_outlives_the_app_and_its_exit_code_is_right(sandbox, laptop):
    laptop.configure(box=BOX)
    folder = sandbox.folder(FOLDER, sandbox.csh_user)
    with Terminal(laptop.argv()) as terminal:
        terminal.see("● box")
        terminal.press("s")
        terminal.see("Submit a job")
        terminal.type(f"{laptop.file('job.sh', script_for('box'))}\t\t{folder}\r")
        # Without the quote, which it has in the form's preview of the script.
        terminal.see_match('first line from box(?!")')
        terminal.see(NAME)
        # A child has the same command line from its fork to its exec.
        shell = terminal.tmux("display-message", "-p", "#{pane_pid}").strip()
        app = subprocess.check_output(["pgrep", "-P", shell])
        os.kill(int(app), signal.SIGKILL)
        terminal.see("exit=137")
    for name in ("go", "stop"):
        (folder / name).touch()
    job = wait_until(
        lambda: next(
            (job for job in laptop.json("jobs") if job["workdir"] == str(folder) and job["end"]), None
        )
    )
    assert (job["state"], job["exit_code"]) == ("FAILED", 3)
    assert laptop.run("logs", f"box:{job['id']}", "-n", 1).stdout == "last line from box\n"


@pytest.mark.long
async def test_a_job_file_goes_to_a_plain_machine_beside_slurm(sandbox, laptop):
    laptop.configure("beta", box=BOX)
    slurm_job = sandbox.sbatch("beta", "sleep 300", "-J", "on-slurm")
    tables = '[resources]\nmemory = "2G"\n[sweep.parameters]\nseed = [41]\n'
    file = laptop.file("plain.toml", f'command = "echo seed {{seed}}; sleep 300"\n{tables}')
    async with laptop.app() as user:
        await user.go_to(f"beta:{slurm_job}")
        await user.press("s", "up", "up", "right", "down", "down")
        await user.type(str(file))
        await user.press("enter")
        await user.see("Not enforced", "--mem 2048M", "seed 41")
        await user.see_row("beta", "on-slurm", "Running")
        await user.press("c", "y")
        await user.see_row("box", "plain", "Cancelled")
    assert sandbox.state("beta", slurm_job) == "RUNNING"
