"""`slurmtui demo` as a newcomer runs it, and what it leaves behind."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncssh
import pytest

from slurmtui.demo.janitor import table_from_proc, table_from_ps
from slurmtui.demo.layout import MARK
from slurmtui.demo.site import running_site
from slurmtui.errors import LoginRefused
from slurmtui.services.transfers.destination import PartialFile
from tests.sandbox import wait_until
from tests.support.laptop import PROGRAM, NobodyToAsk
from tests.support.terminal import Terminal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for leftovers in /proc")

STUBBORN_JOB = """#!/bin/sh
trap '' TERM HUP INT
mkdir -p locked/in && chmod 500 locked
mktemp
(env -i setsid sleep 600 &)
echo dug in
sleep 600
"""
WITH_A_BUG = (
    "from slurmtui.tui.jobs.view import JobsView; JobsView.action_refresh = lambda _: 1 / 0;"
    "from slurmtui.cli.main import main; main()"
)


class Newcomer:
    """Has a temporary folder of their own, by which all that the demo starts can be recognised."""

    def __init__(self, folder):
        self.folder = folder
        self.temp = folder / "my temp"
        self.temp.mkdir()

    def argv(self, *arguments, program=PROGRAM):
        return ["env", f"TMPDIR={self.temp}", *program, "demo", *arguments]

    @contextmanager
    def terminal(self, program=PROGRAM):
        note_pid = ("sh", "-c", 'echo $$ >pid; exec "$@"', "sh")
        with Terminal([*note_pid, *self.argv(program=program)], (100, 40), self.folder) as terminal:
            terminal.see("● Running", "loss=0.")
            yield terminal

    @property
    def app_pid(self):
        return int((self.folder / "pid").read_text())

    @property
    def processes(self):
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                inherited = os.fsencode(f"TMPDIR={self.temp}") in (entry / "environ").read_bytes()
                if inherited or (entry / "cwd").readlink().is_relative_to(self.temp):
                    found[int(entry.name)] = (entry / "cmdline").read_text()
        return found

    @property
    def leftovers(self):
        return [*self.processes.values(), *self.temp.iterdir()]

    def wait_until_nothing_is_left(self):
        with suppress(TimeoutError):
            wait_until(lambda: not self.leftovers, 10)
        assert self.leftovers == []


@pytest.fixture
def newcomer(tmp_path):
    new_user = Newcomer(tmp_path)
    yield new_user
    for pid in new_user.processes:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def site(newcomer, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(newcomer.temp))
    with running_site() as started:
        yield started


def submit(terminal, script=""):
    terminal.press("s")
    terminal.see("Submit a job", "Arguments")
    # It opens on the cluster under the cursor, which is whichever answered first.
    if "○ alpha" in terminal.screen:
        terminal.press("Up", "Up", "Left", "Down", "Down")
    terminal.press(*["C-u"] * bool(script), "End")
    terminal.type(str(script))
    terminal.press("Enter")


def path_without_ssh(folder):
    folder.mkdir()
    for program in {
        path.name: path for bin_folder in ("/bin", "/usr/bin") for path in Path(bin_folder).iterdir()
    }.values():
        if not program.name.startswith(("ssh", "python")):
            (folder / program.name).symlink_to(program)
    return str(folder)


@pytest.mark.long
def test_with_no_terminal_and_no_ssh_it_prints_the_table_and_leaves_the_home_alone(newcomer):
    home = Path.home()
    # Reading any of these would be an error, or would hang.
    for name in (".config/slurmtui/config.toml", ".ssh/config", ".ssh/known_hosts", ".profile"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(home / name)
    (newcomer.folder / "subprocess.py").write_text("raise SystemExit('a file of the user was imported')")
    before = {path: path.stat().st_mtime_ns for path in (home, *home.rglob("*"))}

    result = subprocess.run(
        newcomer.argv(program=(sys.executable, "-P", "-m", "slurmtui")),
        env=os.environ | {"PATH": path_without_ssh(newcomer.folder / "bin")},
        cwd=newcomer.folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )

    assert result.returncode == 0, result.stderr
    assert set(re.findall(r"^(\w+):\S+ +(\w+) +(\w+)", result.stdout, re.MULTILINE)) >= {
        ("alpha", "train", "RUNNING"),
        ("alpha", "pi", "TIMEOUT"),
        ("alpha", "dataset", "COMPLETED"),
        ("beta", "sweep", "COMPLETED"),
        ("beta", "sweep", "FAILED"),
    }
    assert "-c SSH_ALIAS" in result.stderr
    assert newcomer.leftovers == []
    assert {path: path.stat().st_mtime_ns for path in (home, *home.rglob("*"))} == before


@pytest.mark.long
def test_submit_cancel_log_browse_and_download_all_work(newcomer):
    before = set(Path.home().rglob("*"))
    with newcomer.terminal() as terminal:
        terminal.see("sample jobs run on this machine", "-c SSH_ALIAS", "● alpha", "● beta", "val_loss=0.")
        terminal.press("f")
        terminal.see("checkpoints/", "metrics.csv")
        terminal.press("Enter")
        terminal.see("best.json")
        terminal.press("Escape")
        terminal.see("s Submit")
        terminal.press("d")
        terminal.see("Download the folder")
        terminal.press("y")
        wait_until(lambda: list(newcomer.temp.glob("slurmtui-downloads-*/*/train/metrics.csv")))

        submit(terminal)
        terminal.see("Hello from job 4")
        terminal.press("c")
        terminal.see('Cancel alpha:4 "hello"')
        terminal.press("y")
        terminal.see("⊘ Cancelled", "alpha:4 cancelled")

        terminal.press("q")
        terminal.see("exit=0")
        (kept,) = newcomer.leftovers
        assert f"Your downloads are kept in {kept}" in terminal.screen
    assert (kept / "alpha-3/train/metrics.csv").read_text().startswith("epoch,loss,val_loss,val_acc\n1,0.")
    assert (kept / "alpha-3/train/checkpoints/best.json").exists()
    assert set(Path.home().rglob("*")) == before


@pytest.mark.long
def test_the_app_shows_the_time_limit_and_a_failed_tasks_traceback(newcomer):
    with newcomer.terminal() as terminal:
        terminal.see("✗ Timed out", " failed, ", timeout=25)
        terminal.type("/sweep state:failed")
        terminal.press("Enter")
        terminal.see("Traceback", "OverflowError")


@pytest.mark.long
def test_no_ui_prints_the_table_on_a_terminal_too(newcomer):
    with Terminal(newcomer.argv("--no-ui")) as terminal:
        terminal.see("WHERE / WHY", "TIMEOUT", "exit=0")
    assert newcomer.leftovers == []


@pytest.mark.long
@pytest.mark.parametrize("ending", ["q", "C-c", "SIGTERM", "SIGHUP", "SIGKILL", "error", "closed terminal"])
def test_nothing_is_left_however_it_ends(newcomer, ending):
    script = newcomer.folder / "stubborn.sh"
    script.write_text(STUBBORN_JOB)
    with newcomer.terminal((sys.executable, "-c", WITH_A_BUG) if ending == "error" else PROGRAM) as terminal:
        submit(terminal, script)
        terminal.see("Submitted alpha:4")
        terminal.see("· following", "dug in")
        if ending.startswith("SIG"):
            os.kill(newcomer.app_pid, signal.Signals[ending])
        elif ending != "closed terminal":
            terminal.press("r" if ending == "error" else ending)
        if ending != "closed terminal":
            terminal.see("exit=1" if ending == "error" else "exit=", timeout=10)
        if ending in ("q", "C-c", "SIGTERM", "error"):
            assert newcomer.leftovers == []
    newcomer.wait_until_nothing_is_left()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_if_it_ends_while_starting(newcomer, number):
    with subprocess.Popen(newcomer.argv(), stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        # Not just any file: `tempfile` first tries the folder with one of its own.
        wait_until(lambda: list(newcomer.temp.glob("slurmtui-demo-*")))
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=10)[1]
    newcomer.wait_until_nothing_is_left()


@pytest.mark.long
def test_the_app_clears_up_if_the_janitor_was_killed(newcomer):
    with newcomer.terminal() as terminal:
        (janitor,) = (pid for pid, command in newcomer.processes.items() if "demo.janitor" in command)
        os.kill(janitor, signal.SIGKILL)
        terminal.press("q")
        terminal.see("exit=0")
    assert newcomer.leftovers == []


def test_half_a_download_is_not_kept(newcomer, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(newcomer.temp))
    with running_site() as site:
        partial = PartialFile(site.downloads / "weights.bin")
        partial.write(b"half")
    assert newcomer.leftovers == []
    partial.discard()


def test_ps_finds_a_marked_process_as_proc_does(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=os.environ | {MARK: str(tmp_path)}) as process:
        for read_table in (table_from_proc, table_from_ps):
            marked = [row for row in read_table(tmp_path) if row.marked]
            assert marked == [(process.pid, os.getpid(), os.getpgrp(), True)]


async def test_the_server_offers_sftp_and_commands_to_its_one_key_alone(site):
    def connect(**options):
        return asyncssh.connect("beta", config=[site.layout.ssh_config], agent_path=None, **options)

    (site.layout.home("beta") / "note").write_text("here")
    async with connect() as connection, connection.start_sftp_client() as sftp:
        assert await sftp.realpath(".") == str(site.layout.home("beta"))
        async with sftp.open("note") as file:
            assert await file.read() == "here"
        result = await connection.run("cat - note; exit 3", input="still ")
        assert (result.stdout, result.exit_status) == ("still here", 3)
    with pytest.raises(asyncssh.PermissionDenied):
        await connect(client_keys=[asyncssh.generate_private_key("ssh-ed25519")], password="demo")


async def test_the_host_key_is_really_checked(site):
    known_hosts = site.layout.ssh_config.with_name("known_hosts")
    other_key = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    known_hosts.write_text(f"{known_hosts.read_text().split()[0]} {other_key}")
    async with site.open_workspace(NobodyToAsk()) as workspace:
        with pytest.raises(LoginRefused, match="host key"):
            await asyncio.wait_for(workspace.cluster("alpha").connect(), 20)
