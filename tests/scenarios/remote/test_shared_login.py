"""Processes that share one login to a real sshd. With no terminal, a second login would exit with 4."""

import array
import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from slurmtui import Client, KeyRefused, LoginNeeded
from slurmtui.remote.sharing import sockets as product_sockets
from tests.sandbox import wait_until
from tests.support.inside import notebook, run_cell, running, ssh, ssh_config_for, user_with_tools
from tests.support.sharing import (
    Typist,
    holder,
    log_in,
    processes_here,
    processes_of,
    sockets,
    wait_until_nothing_runs,
)
from tests.support.terminal import Terminal

long = pytest.mark.long
pytestmark = pytest.mark.usefixtures("typist")


def pending(sandbox, user=None):
    return sandbox.sbatch("alpha", "true", "--begin=now+1day", "--job-name=waits", user=user)


@long
@pytest.mark.timeout(400)
def test_a_whole_day_asks_for_one_code_and_logout_leaves_nothing(sandbox, laptop):
    laptop.configure("mfa")
    logins, folder = sandbox.servers["mfa"].logins(), sandbox.folder("day")
    script = laptop.file("job.sh", "#!/bin/sh\necho hello\nexec sleep 300\n")
    with Terminal(laptop.argv(), size=(100, 30)) as app:
        app.see("One-time password")
        app.type(sandbox.next_code())
        app.press("Enter")
        app.see("● mfa")
        job = laptop.run("submit", script, "--workdir", folder).stdout.strip()
        assert "logged in" in laptop.run("login", fresh=True).stdout
        app.press("r")
        app.see("job.sh")
        app.press("q")
        app.see("exit=0")
    wait_until(lambda: laptop.run("status", job).stdout == "RUNNING\n")
    wait_until(lambda: (folder / f"slurm-{job.partition(':')[2]}.out").stat().st_size)
    for number in range(3):
        assert "job.sh" in laptop.run("jobs").stdout
        assert laptop.run("logs", job, "--lines", "20").stdout == "hello\n"
        assert laptop.json("info", job)["state"] == "RUNNING"
        laptop.run("put", job, laptop.file(f"sent{number}", "text"))
        assert f"sent{number}" in laptop.run("ls", job).stdout
        laptop.run("get", job, f"sent{number}")
    program = f"import slurmtui; print(slurmtui.Client(config='{laptop.config}').attach('{job}').status())"
    assert "RUNNING" in subprocess.check_output([sys.executable, "-c", program], text=True).upper()
    assert f"mfa:{ssh(ssh_config_for(laptop, job), 'job', 'echo $SLURM_JOB_ID').stdout}" == f"{job}\n"
    with notebook(laptop) as (process, url):
        assert run_cell(url, "6 * 7") == "42"
        sandbox.run("alpha", "scancel", "--me")
        assert process.wait(60) == 0
    assert sandbox.servers["mfa"].logins() == logins + 1
    assert processes_here() and processes_of(sandbox.user)

    assert laptop.run("logout").stdout == "mfa: logged out\n"
    assert not sockets()
    wait_until_nothing_runs()
    wait_until(lambda: not processes_of(sandbox.user))
    assert "slurmtui login" in laptop.run("jobs", code=4).stderr


@long
def test_ten_commands_at_once_ask_for_one_code_and_leave_nothing(sandbox, laptop, typist):
    job = pending(sandbox)
    laptop.configure("mfa")
    # The user takes a while to type, and meanwhile all ten have started.
    slow = laptop.file(
        "slow", f'#!/bin/sh\nuntil [ -e go ]; do sleep 0.1; done; exec "{typist.env["SSH_ASKPASS"]}" "$1"'
    )
    slow.chmod(0o755)
    with ExitStack() as stack:
        started = [
            stack.enter_context(laptop.start("status", job, env={"SSH_ASKPASS": str(slow)}))
            for _ in range(10)
        ]
        wait_until(
            lambda: "used by 9 others" in laptop.run("logout", code=1).stderr if sockets() else None, 90
        )
        laptop.file("go", "")
        assert [process.communicate(timeout=90)[0] for process in started] == [b"PENDING\n"] * 10
    assert typist.codes == 1
    wait_until_nothing_runs()
    assert not sockets()


def test_a_command_alone_leaves_nothing(sandbox, laptop):
    laptop.configure("alpha").run("jobs", fresh=True)
    assert not processes_here() and not sockets()


@long
@pytest.mark.parametrize("transport", ["auto", "openssh"])
def test_a_command_that_others_use_exits_at_once_and_its_login_stays_until_they_finish(
    sandbox, laptop, typist, transport
):
    first, second = pending(sandbox), pending(sandbox)
    laptop.configure("mfa", mfa={"transport": transport})
    with laptop.start("wait", first, env=typist.env) as lender:
        wait_until(lambda: typist.codes)
        with laptop.start("wait", second) as borrower:
            wait_until(lambda: "used by 1 other" in laptop.run("doctor").stdout)
            sandbox.run("alpha", "scancel", first)
            assert lender.communicate(timeout=60)[0].decode() == f"mfa:{first} CANCELLED\n"
            assert "held in the background" in laptop.run("doctor").stdout
            sandbox.run("alpha", "scancel", second)
            assert borrower.communicate(timeout=60)[0].decode() == f"mfa:{second} CANCELLED\n"
    wait_until_nothing_runs()
    wait_until(lambda: not processes_of(sandbox.user))
    assert typist.codes == 1


def test_a_login_ends_when_it_is_unused(laptop):
    laptop.configure("alpha").run("login", "--idle=1s", fresh=True)
    wait_until_nothing_runs()
    assert not sockets()


def test_a_lost_connection_ends_a_login_with_no_further_try(sandbox, laptop, typist):
    sandbox.add_alias("far", link := sandbox.link("mfa"))
    log_in(laptop.configure("far"), env=typist.env)
    link.drop()
    wait_until_nothing_runs()
    assert typist.codes == 1 and not sockets()


@long
def test_only_the_same_login_is_shared(sandbox, laptop, typist):
    other_config = shutil.copy(sandbox.ssh_config, laptop.folder / "other_config")
    (key := laptop.folder / "key").write_bytes(sandbox.key.read_bytes())
    key.chmod(0o600)
    sandbox.add_alias("edited", sandbox.servers["mfa"])
    log_in(laptop.configure("edited"), env=typist.env)
    laptop.configure("mfa").run("jobs")
    laptop.configure(mine={"host": "mfa", "setup": "export MINE=1"}).run(
        "jobs", env={"SSH_AUTH_SOCK": "/none"}
    )
    for differs in (
        {"user": sandbox.other_user.name},
        {"port": sandbox.link("mfa").port},
        {"jump_host": "alpha"},
        {"ssh_config": str(other_config)},
        {"identity_file": str(key)},
        {"transport": "openssh"},
        {"share_login": False},
    ):
        assert "slurmtui login" in laptop.configure("mfa", mfa=differs).run("jobs", code=4).stderr
    assert "share_login" in laptop.run("login", code=2).stderr
    sandbox.add_alias("edited", sandbox.link("mfa"))
    laptop.configure("edited").run("jobs", code=4)
    assert laptop.run("logout", "-c", "edited").stdout.endswith(": logged out\n")


def test_a_client_with_its_own_clusters_neither_borrows_nor_lends_unless_asked(sandbox, laptop, typist):
    log_in(laptop.configure("mfa"), env=typist.env)
    described = {"host": "mfa", "ssh_config": str(sandbox.ssh_config)}
    with Client(clusters={"mfa": described}) as client, pytest.raises(LoginNeeded):
        client.jobs()
    with Client(clusters={"mfa": described | {"share_login": True}}) as client:
        assert client.jobs() == []
    laptop.run("logout")

    # One visitor's key is put where another's was.
    key = shutil.copy(sandbox.key, laptop.folder / "visitor")
    visitor = {"alpha": described | {"host": "alpha", "identity_file": str(key)}}
    with Client(clusters=visitor) as first:
        first.jobs()
        assert not sockets()
        shutil.copy(sandbox.wrong_key, key)
        with Client(clusters=visitor) as second, pytest.raises(KeyRefused):
            second.jobs()


def test_a_client_lends_but_login_does_not_rely_on_it(sandbox, laptop, typist):
    laptop.configure("mfa")
    with Client(config=laptop.config, ask=lambda _: sandbox.next_code()) as client:
        client.jobs()
        assert "held by a Python program" in laptop.run("doctor").stdout
        (folder := laptop.folder / "later").mkdir()
        laptop.run("login", env=Typist(sandbox, folder).env, fresh=True)
    laptop.run("jobs")


@pytest.mark.parametrize("fault", ["open", "link", "another user's", "too long"])
def test_a_folder_that_is_not_private_is_not_used(sandbox, laptop, fault):
    private = sockets_folder = os.environ["SLURMTUI_SOCKET_DIR"]
    log_in(laptop.configure("alpha"))
    assert stat.S_IMODE(os.stat(private).st_mode) == 0o700
    if fault == "open":
        os.chmod(private, 0o755)
    elif fault == "another user's":
        os.chown(private, sandbox.other_user.uid, -1)
    elif fault == "link":
        os.symlink(private, sockets_folder := laptop.folder / "link")
    else:
        sockets_folder = laptop.folder / ("x" * 120)
    env, logins = {"SLURMTUI_SOCKET_DIR": str(sockets_folder)}, sandbox.servers["alpha"].logins()
    assert "Logins cannot be shared" in laptop.run("jobs", env=env).stderr
    assert sandbox.servers["alpha"].logins() == logins + 1
    assert "SLURMTUI_SOCKET_DIR" in laptop.run("login", env=env, code=1).stderr


def test_the_usual_folder_is_the_same_from_cron(monkeypatch):
    monkeypatch.delenv("SLURMTUI_SOCKET_DIR")
    usual = product_sockets.socket_folder()
    try:
        monkeypatch.delenv("XDG_RUNTIME_DIR")
        monkeypatch.setenv("TMPDIR", "/var/tmp")
        assert product_sockets.socket_folder() == usual
        assert stat.S_IMODE(os.stat(usual).st_mode) == 0o700
    finally:
        os.rmdir(usual)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_holder_is_passed_by(sandbox, laptop, set_timings, fate):
    pid, logins = log_in(laptop.configure("alpha")), sandbox.servers["alpha"].logins()
    os.kill(pid, fate)
    set_timings(frozen_holder=0.3)
    laptop.run("jobs")
    assert sandbox.servers["alpha"].logins() == logins + 1
    if fate is signal.SIGKILL:
        assert not sockets()
    else:
        assert "does not answer" in laptop.run("logout", code=1).stderr
        os.kill(pid, signal.SIGCONT)
        set_timings(frozen_holder=30)
        assert holder(laptop) == pid


async def test_a_holder_of_another_protocol_is_passed_by_and_can_be_logged_out(laptop, typist, monkeypatch):
    log_in(laptop.configure("mfa"), env=typist.env)
    monkeypatch.setattr(product_sockets, "PROTOCOL", product_sockets.PROTOCOL + 1)
    async with laptop.workspace() as workspace:
        with pytest.raises(LoginNeeded):
            await workspace.clusters[0].connect()
    assert laptop.run("logout").stdout == "mfa: logged out\n"


@long
def test_a_shell_that_the_site_has_killed_is_not_lent(sandbox, laptop, typist):
    job = pending(sandbox)
    log_in(laptop.configure("mfa"), env=typist.env)

    def shells():
        found = subprocess.run(
            ["pgrep", "-u", sandbox.user.name, "-x", "cat"], capture_output=True, text=True
        )
        return found.stdout.split()

    (spare,) = wait_until(lambda: len(found := shells()) == 1 and found)
    group = os.getpgid(int(spare))
    os.killpg(group, signal.SIGKILL)
    # Once sshd has reaped it, it has told the holder.
    wait_until(lambda: not os.path.exists(f"/proc/{group}"))
    assert laptop.run("status", job).stdout == "PENDING\n"


@long
def test_a_submit_is_made_once_when_the_holder_goes_while_sbatch_runs(sandbox, laptop):
    slow = '/usr/bin/sbatch "$@"; touch ~/sent; until [ -e ~/go ]; do sleep 0.1; done'
    user = user_with_tools(sandbox, sbatch=slow)
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    pid = log_in(laptop.configure("odd"))
    with laptop.start("submit", laptop.file("a.sh", "#!/bin/sh\n#SBATCH --hold\ntrue\n")) as submit:
        wait_until((user.home / "sent").exists)
        os.kill(pid, signal.SIGKILL)
        user.write("go", "")
        printed, errors = submit.communicate(timeout=120)
    queued = sandbox.run("alpha", "squeue", "--me", "-h", "-o", "odd:%i", user=user)
    assert (submit.returncode, printed.decode()) == (0, queued), errors


@long
@pytest.mark.parametrize("direction", ["get", "put"])
def test_a_transfer_resumes_when_the_holder_goes(sandbox, laptop, direction):
    sandbox.add_alias("far", sandbox.link("alpha", 200))
    pid, there, here = log_in(laptop.configure("far")), sandbox.folder("there"), laptop.folder / "here"
    here.mkdir()
    source, target = (there, here) if direction == "get" else (here, there)
    (source / "data").write_bytes(content := os.urandom(120_000_000))
    arguments = (f"far:{there}/data", "-o", here) if direction == "get" else (f"far:{there}", here / "data")
    with laptop.start(direction, *arguments) as process:
        wait_until(lambda: any(path.stat().st_size for path in target.glob(".slurmtui-*")), 90)
        os.kill(pid, signal.SIGKILL)
        assert not (target / "data").exists()
        errors = process.communicate(timeout=150)[1]
    assert process.returncode == 0, errors
    assert (target / "data").read_bytes() == content


@long
def test_with_one_session_processes_take_turns_and_a_shell_takes_it(sandbox, laptop):
    job, _ = running(sandbox)
    laptop.configure("single")
    logins = sandbox.servers["single"].logins()
    with Terminal(laptop.argv()) as app:
        app.see("● single")
        with ThreadPoolExecutor(3) as pool:
            states = pool.map(lambda _: laptop.run("status", job, fresh=True).stdout, range(3))
            assert list(states) == ["RUNNING\n"] * 3
        assert laptop.run("shell", job, "--", "printenv", "SLURM_JOB_ID").stdout == f"{job}\n"
        with laptop.start("wait", job) as waiting:
            wait_until(lambda: "used by 1 other" in laptop.run("doctor").stdout)
            pending(sandbox)
            app.press("r")
            app.see("waits")
            laptop.run("cancel", job, "--yes")
            assert b"CANCELLED" in waiting.communicate(timeout=90)[0]
    assert sandbox.servers["single"].logins() == logins + 1


@long
def test_a_terminal_and_its_size_pass_through_the_holder(sandbox, laptop, typist):
    job, _ = running(sandbox)
    log_in(laptop.configure("mfa"), env=typist.env)
    with Terminal(laptop.argv("shell", job), size=(90, 20)) as terminal:
        terminal.type("echo size=$(stty size)\n")
        terminal.see("size=20 90")
        terminal.tmux("resize-window", "-x", "100", "-y", "30")
        terminal.type("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; exit 7\n")
        terminal.see("exit=7")


@long
def test_the_app_picks_up_a_login_that_is_made_later(sandbox, laptop, typist):
    laptop.configure("mfa")
    with Terminal(laptop.argv(), size=(100, 30)) as app:
        app.see("One-time password")
        app.press("Escape")
        app.see("not logged in")
        log_in(laptop, env=typist.env)
        app.see("● mfa")
    assert typist.codes == 1


def test_a_files_host_is_logged_in_to_as_well(sandbox, laptop, typist):
    laptop.configure(alpha={"host": "alpha", "files_host": "mfa"}).run("login", env=typist.env, fresh=True)
    sandbox.user.write("here", "")
    assert "here" in laptop.run("ls", "alpha:~").stdout
    assert laptop.run("logout", "-c", "alpha").stdout.count("logged out") == 2
    assert not sockets()


@long
def test_a_login_outlives_the_terminal_of_the_command_that_made_it(sandbox, laptop):
    with Terminal(["exec", *laptop.configure("mfa").argv("wait", pending(sandbox))]) as terminal:
        terminal.see("One-time password")
        terminal.type(f"{sandbox.next_code()}\n")
        laptop.run("login", fresh=True)
    wait_until(lambda: "held in the background" in laptop.run("doctor").stdout)


@long
def test_a_holder_whose_output_nobody_reads_still_lends(sandbox, laptop, typist):
    job, _ = running(sandbox, script="seq 1000000; sleep 300")
    with laptop.configure("mfa").start("logs", job, "--follow", env=typist.env) as pager:
        queued = array.array("i", [0])
        wait_until(lambda: not fcntl.ioctl(pager.stdout, termios.FIONREAD, queued) and queued[0] > 60_000, 90)
        assert laptop.run("status", job).stdout == "RUNNING\n"
        pager.terminate()
        assert pager.wait(30) == 130


@long
def test_a_job_gets_the_variables_that_its_own_command_sends(sandbox, laptop):
    server = sandbox.add_server(f"sends-{sandbox.user.name}", "AcceptEnv SBATCH_*")
    sandbox.add_alias("sends", server, "SendEnv SBATCH_* LANG")
    laptop.configure("sends").run("login", env={"SBATCH_TIMELIMIT": "3"}, fresh=True)
    logins = server.logins()
    script = laptop.file("a.sh", "#!/bin/sh\n#SBATCH --hold\ntrue\n")
    laptop.run("submit", script, env={"SBATCH_TIMELIMIT": "3", "LANG": "C"})
    assert server.logins() == logins
    laptop.run("submit", script, env={"SBATCH_TIMELIMIT": "7"})
    assert sandbox.run("alpha", "squeue", "--me", "-h", "--sort=i", "-o", "%l").split() == ["3:00", "7:00"]


@long
def test_a_command_that_gets_no_session_logs_in_by_itself(sandbox, laptop, set_timings):
    job, _ = running(sandbox)
    log_in(laptop.configure("single"))
    with laptop.start("shell", job, "--", "sh", "-c", "echo in; sleep 300") as shell:
        assert shell.stdout.readline() == b"in\n"
        set_timings(shared_session=0.5)
        logins = sandbox.servers["single"].logins()
        assert laptop.run("status", job).stdout == "RUNNING\n"
        assert sandbox.servers["single"].logins() == logins + 1


@long
def test_no_session_of_the_users_own_master_is_kept(sandbox, laptop):
    path = Path(os.environ["SLURMTUI_SOCKET_DIR"], "master")
    sandbox.add_alias("mine", sandbox.servers["single"], f"ControlPath {path}")
    with subprocess.Popen(["ssh", "-F", sandbox.ssh_config, "-MN", "mine"]) as master:
        try:
            wait_until(path.exists)
            log_in(laptop.configure("mine"))
            # All that is left is the sshd of the master.
            wait_until(lambda: all("-single: " in process for process in processes_of(sandbox.user)))
        finally:
            master.terminate()
    wait_until_nothing_runs()
