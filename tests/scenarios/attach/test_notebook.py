"""Real Jupyter in real jobs, with a recorder in place of the browser."""

import html
import json
import re
import signal
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest

from tests.sandbox import wait_until
from tests.support.inside import command_lines, fetch, notebook, recorder, run_cell, running, user_with_tools
from tests.support.terminal import Terminal

long = pytest.mark.long


def jobs(sandbox, user=None):
    return sandbox.run("alpha", "squeue", "--me", "--noheader", "--format=%i", user=user).split()


def kernels(url):
    """Returns how many Jupyter has, or None if it does not answer."""
    try:
        return len(json.loads(fetch(url.replace("?", "api/kernels?"))))
    except OSError:
        return None


@long
def test_a_cell_runs_with_what_was_asked_for_and_nobody_else_sees_the_token(sandbox, laptop):
    folder = sandbox.folder("it's {out} 100%")
    venv = sandbox.user.write("env/bin/activate", "export FROM_VENV=yes\n").parents[1]
    text = f"""command = "false"
workdir = "{folder}"
resources = {{ gpus = 2, array = "0-3" }}
environment.variables.FROM_FILE = "too"
sweep.parameters.seed = [1, 2]"""
    path, opened = recorder(laptop.configure("alpha").folder, "xdg-open")
    arguments = (laptop.file("train.toml", text), "--venv", venv, "--", "--time=7")
    with notebook(laptop, *arguments, env={"PATH": path, "BROWSER": ""}) as (process, url):
        (job,), token = jobs(sandbox), url.partition("?token=")[2]
        names = "SLURM_JOB_ID CUDA_VISIBLE_DEVICES FROM_VENV FROM_FILE"
        cell = f"import os; '|'.join([*map(os.getenv, {names.split()}), os.getcwd()])"
        assert run_cell(url, cell) == repr(f"{job}|0,1|yes|too|{folder}")
        assert sandbox.run("alpha", "squeue", "-hj", job, "--format=%l") == "7:00\n"
        with pytest.raises(HTTPError, match="403"):
            fetch(url.replace(f"?token={token}", "api/kernels"))

        wait_until(opened.exists)
        page = Path(urlsplit(opened.read_text().strip()).path)
        assert html.escape(url) in page.read_text() and not page.stat().st_mode & 0o077
        log = folder / f"slurm-{job}.out"
        wait_until(lambda: "?token=..." in log.read_text())
        seen = command_lines() + opened.read_text() + sandbox.run("alpha", "scontrol", "show", "job", job)
        seen += sandbox.run("alpha", "scontrol", "write", "batch_script", job, "-")
        assert len(token) > 30 and token not in seen
        grep = ("grep", "-rls", "--devices=skip", token, sandbox.user.home)
        assert sandbox.run("alpha", *grep)
        assert not sandbox.run("alpha", *grep, user=sandbox.other_user, check=False)

        sandbox.run("alpha", "scancel", job)
        assert process.wait(60) == 0
        assert b"the notebook is closed" in process.stderr.read()
    wait_until(lambda: not any((sandbox.user.home / ".local/state/slurmtui/notebooks-1").iterdir()))
    assert not page.exists()


@long
def test_it_survives_a_dropped_link_and_a_signal_and_is_found_from_another_machine(sandbox, laptop):
    # Slurm is made to give an address on which nothing listens, as on a real node.
    user = user_with_tools(sandbox, sinfo="/usr/bin/sinfo \"$@\" | sed 's/ localhost$/ 127.0.0.2/'")
    sandbox.add_alias("odd", link := sandbox.link("alpha"), user=user)
    other, _ = running(sandbox, "--job-name=slurmtui-notebook", user=user)
    with notebook(laptop.configure("odd")) as (process, url):
        assert run_cell(url, "6 * 7") == "42"
        link.drop()
        wait_until(lambda: kernels(url) == 1, timeout=90)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        (job,) = set(jobs(sandbox, user)) - {other}
        assert f"odd:{job} was not ended" in process.stderr.read().decode()
    elsewhere = {"XDG_STATE_HOME": str(laptop.folder / "another machine")}
    with notebook(laptop, "--no-browser", "--", "--gpus=1", env=elsewhere) as (process, url):
        assert kernels(url) == 1
        process.terminate()
        assert "Add --new" in process.stderr.read().decode()
    assert set(jobs(sandbox, user)) == {job, other}


@long
def test_it_says_why_it_waits_and_asks_on_leaving(sandbox, laptop):
    argv = laptop.configure("single").argv("notebook", "--no-browser", "--", "--hold")
    with Terminal(argv) as terminal:
        terminal.see_match(r"Pending, single:\d+: .*held")
        (job,) = jobs(sandbox)
        terminal.press("C-c")
        terminal.see(f"End the job single:{job}? [y/N]")
        terminal.press("Enter")
        terminal.see("was not ended", "exit=0")
    with Terminal(argv) as terminal:
        terminal.see(f"Found your notebook single:{job}", "Pending")
        sandbox.run("alpha", "scontrol", "release", job)
        terminal.see("Press Ctrl+C to leave", timeout=120)
        assert kernels(re.search(r"http://\S+", terminal.screen)[0]) == 0
        terminal.press("C-c")
        terminal.see("End the job")
        terminal.type("y\r")
        terminal.see("exit=0")
        assert "was not ended" not in terminal.screen
    sandbox.wait_for("alpha", job, "CANCELLED")


@long
def test_a_job_that_ends_first_gives_the_cause(sandbox, laptop):
    laptop.configure("alpha")
    bare = sandbox.user.write("bare/bin/activate", 'PATH="$HOME/bare/bin"\n').parent
    for program in ("rm", "mkdir"):
        (bare / program).symlink_to(f"/bin/{program}")
    said = laptop.run("notebook", "--venv", "~/bare", code=1).stderr
    assert "There is no Jupyter in the environment" in said and "pip install jupyterlab" in said
    said = laptop.run("notebook", "--venv", "~/none", code=1).stderr
    assert "ended FAILED before Jupyter answered" in said and "none/bin/activate: No such file" in said


@long
def test_with_no_scheduler_a_second_can_be_started_and_a_missing_token_is_warned_of(sandbox, laptop):
    laptop.configure(box={"host": "alpha", "scheduler": "process"})
    try:
        with notebook(laptop) as (_, first):
            sandbox.user.write(".jupyter/jupyter_server_config.py", "c.ServerApp.token = ''\n")
            with notebook(laptop, "--new") as (process, second):
                assert kernels(first) == 0 and urlsplit(first).port != urlsplit(second).port
                process.terminate()
                assert b"turns off its token" in process.stderr.read()
    finally:
        laptop.run("cancel", "--yes", *(job["id"] for job in laptop.json("jobs")))


def test_bad_input_submits_nothing(sandbox, laptop):
    laptop.configure("alpha")
    for arguments, code, said in (
        (["train.sh"], 2, "is not a job file"),
        (["none.toml"], 5, "does not exist"),
        ([laptop.file("bad.toml", "resources.gpus = 'many'")], 2, "resources.gpus"),
        (["--", "--array=1-3"], 2, "cannot be a job array"),
    ):
        assert said in laptop.run("notebook", *arguments, code=code).stderr
    laptop.configure(grid={"host": "alpha", "scheduler": "gridengine"})
    assert "cannot start notebooks on grid" in laptop.run("notebook", code=1).stderr
    assert jobs(sandbox) == []
