"""The sandbox keeps its promises: it works, stays on loopback and leaves nothing behind."""

import grp
import os
import pwd
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.sandbox import Link, Sandbox, SandboxError, wait_until
from tests.sandbox.codes import WINDOW, hotp
from tests.sandbox.commands import execute, output
from tests.sandbox.samples import ODD_FOLDER, ODD_NAME, submit_samples

PROJECT = Path(__file__).parents[2]

# Starts a sandbox with a job and an SSH login's orphan, both deaf to SIGTERM, then waits.
OWNER = """
import sys
from tests.sandbox import Sandbox
from tests.sandbox.commands import output

with Sandbox() as sandbox:
    job = sandbox.sbatch("alpha", "trap '' TERM; sleep 600")
    sandbox.wait_for("alpha", job, "RUNNING")
    output("ssh", "-F", sandbox.ssh_config, "beta", "trap '' TERM; setsid sleep 600 &>/dev/null </dev/null &")
    print(sandbox.root, sandbox.janitor_pid, flush=True)
    sys.stdin.read()
"""


def process_tree(pid: int) -> set[int]:
    """The process and all below it."""
    pairs = [tuple(map(int, line.split())) for line in output("ps", "-e", "-o", "pid=,ppid=").splitlines()]
    found = {pid}
    while children := {child for child, parent in pairs if parent in found} - found:
        found |= children
    return found


def remains(root: Path, pids: set[int]) -> list[str]:
    token = root.name.rpartition("-")[2]
    names = [
        *(f"user {user.pw_name}" for user in pwd.getpwall()),
        *(f"group {group.gr_name}" for group in grp.getgrall()),
        *map(str, Path("/etc/pam.d").iterdir()),
        *map(str, root.parent.iterdir()),
    ]
    table = [line.split(None, 2) for line in output("ps", "-e", "-o", "pid=,stat=,args=").splitlines()]
    alive = [args for pid, state, args in table if (int(pid) in pids or token in args) and state[0] != "Z"]
    return [name for name in names if token in name] + alive


def ssh(sandbox: Sandbox, alias: str, command: str) -> subprocess.CompletedProcess[str]:
    return execute("ssh", "-F", sandbox.ssh_config, "-o", "BatchMode=yes", alias, command)


def accepts_code(sandbox: Sandbox, alias: str, code: str, folder: Path) -> bool:
    askpass = folder / "askpass"
    askpass.write_text(f"#!/bin/sh\necho {code}\n")
    askpass.chmod(0o755)
    env = {**os.environ, "SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "SHELL": "/bin/sh"}
    return execute("ssh", "-F", sandbox.ssh_config, alias, "true", env=env).returncode == 0


def test_each_alias_reaches_its_cluster(sandbox: Sandbox) -> None:
    nodes = "sinfo -h -p gpu -o %N"
    before = sandbox.servers["alpha"].logins()
    assert ssh(sandbox, "alpha", nodes).stdout == "alpha-2\n"
    assert ssh(sandbox, "beta", f"{nodes}; date +%z").stdout == "beta-2\n+0900\n"
    assert ssh(sandbox, "single", nodes).stdout == "alpha-2\n"
    assert ssh(sandbox, "nosftp", nodes).stdout == "alpha-2\n"
    assert ssh(sandbox, "noisy", nodes).stdout == "Scratch | 93% full\nalpha-2\n"
    assert "Permission denied" in ssh(sandbox, "badkey", nodes).stderr
    assert sandbox.servers["alpha"].logins() == before + 2


@pytest.mark.parametrize(("alias", "works"), [("alpha", True), ("noisy", False), ("nosftp", False)])
def test_sftp(sandbox: Sandbox, alias: str, works: bool) -> None:
    result = execute("sftp", "-F", sandbox.ssh_config, "-b", "-", alias, input="pwd\n")
    assert (result.returncode == 0) is works


def test_hotp_matches_the_examples_of_rfc_4226() -> None:
    assert [hotp(b"12345678901234567890", counter) for counter in (0, 1, 9)] == ["755224", "287082", "520489"]


def test_a_code_works_once_however_many_went_unused(sandbox: Sandbox, tmp_path: Path) -> None:
    for unused in (0, WINDOW - 2, 3 * WINDOW):
        code = [sandbox.next_code() for _ in range(unused + 1)][-1]
        assert accepts_code(sandbox, "mfa", code, tmp_path)
    assert not accepts_code(sandbox, "mfa", code, tmp_path)
    assert accepts_code(sandbox, "behind", sandbox.next_code(), tmp_path)


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_an_added_user_submits_through_an_added_server(sandbox: Sandbox, shell: str) -> None:
    greeting = "echo hello\n"
    user = sandbox.add_user(shell, {".zshenv": greeting, ".config/fish/config.fish": greeting})
    server = sandbox.add_server(f"own-{shell}", "SetEnv TZ=UTC SITE=north", cluster="beta")
    sandbox.add_alias("own-server", server, user=user)
    fields = ssh(sandbox, "own-server", "echo $SITE $TZ; sbatch --parsable --wrap=true").stdout.split()
    assert fields[:3] == ["hello", "north", "UTC"]
    assert sandbox.wait_for("beta", fields[3], "COMPLETED", "FAILED") == "COMPLETED"
    assert server.logins() == 1


def test_aligned_clusters_give_the_same_id_and_cancel_all_ends_both(sandbox: Sandbox) -> None:
    for _ in range(3):
        sandbox.sbatch("beta", "true", "--hold", user=sandbox.other_user)
    expected = sandbox.align_ids()
    assert [sandbox.sbatch(name, "sleep 600") for name in ("alpha", "beta")] == [expected, expected]
    sandbox.cancel_all()
    assert [sandbox.state(name, expected) for name in ("alpha", "beta")] == ["CANCELLED", "CANCELLED"]


def test_only_loopback_listens(sandbox: Sandbox) -> None:
    folder = sandbox.folder("step")
    # srun opens ports of its own.
    sandbox.sbatch("alpha", "srun sh -c 'touch started; sleep 600'", cwd=folder)
    wait_until((folder / "started").exists)
    pids = process_tree(sandbox.janitor_pid)
    listeners = {
        (name, line.split()[4].rpartition(":")[0])
        for line in output("ss", "-Hlntup").splitlines()
        for name, pid in re.findall(r'\("([^"]+)",pid=(\d+)', line)
        if int(pid) in pids
    }
    assert {"slurmdbd", "slurmctld", "slurmd", "srun"} <= {name for name, _ in listeners}
    assert {address for _, address in listeners} == {"127.0.0.1"}


@pytest.fixture
def link(sandbox: Sandbox) -> Iterator[Link]:
    with sandbox.link(sandbox.servers["alpha"], rtt_ms=100) as relay:
        yield relay


def greeted(link: Link) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", link.port), timeout=10)
    assert connection.recv(1000).startswith(b"SSH-2.0")
    return connection


def test_a_link_carries_ssh_and_delays_it(sandbox: Sandbox, link: Link) -> None:
    sandbox.add_alias("through-link", link)
    assert ssh(sandbox, "through-link", "head -c 3000000 /dev/zero").stdout == "\0" * 3000000
    with greeted(link) as connection:
        start = time.monotonic()
        connection.sendall(b"SSH-2.0-test\r\n")
        assert connection.recv(1000)
        assert time.monotonic() - start >= 0.1


def test_a_link_freezes_refuses_and_drops(link: Link) -> None:
    with greeted(link) as connection:
        link.freeze()
        connection.sendall(b"SSH-2.0-test\r\n")
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            connection.recv(1000)
        link.refuse(True)
        with pytest.raises(ConnectionRefusedError):
            greeted(link)
        link.refuse(False)
        greeted(link).close()
        link.drop()
        connection.settimeout(10)
        assert connection.recv(1000) == b""


@pytest.mark.long
def test_a_second_sandbox_runs_beside_the_first_and_leaves_nothing(sandbox: Sandbox) -> None:
    with Sandbox() as second:
        jobs = {each: each.sbatch("alpha", "whoami") for each in (sandbox, second)}
        for each, job in jobs.items():
            each.wait_for("alpha", job, "COMPLETED")
            assert (each.user.home / f"slurm-{job}.out").read_text() == f"{each.user.name}\n"
        pids = process_tree(second.janitor_pid)
        before = remains(second.root, pids)
        assert {f"user {second.user.name}", f"/etc/pam.d/{second.root.name}-mfa"} <= set(before)
    assert remains(second.root, pids) == []
    assert ssh(sandbox, "alpha", "squeue").returncode == 0


# These ask for the fixture only to be skipped where no sandbox can start.
@pytest.mark.long
@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"])
def test_nothing_outlives_a_signalled_owner(name: str) -> None:
    # `env` restores the signals that nohup or a shell's & has set to be ignored.
    argv = ["env", "--default-signal", sys.executable, "-c", OWNER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=PROJECT, text=True, start_new_session=True, **pipes) as owner:
        root, janitor = owner.stdout.readline().split()
        pids = process_tree(int(janitor))
        assert remains(Path(root), pids).count("sleep 600") >= 1
        os.killpg(owner.pid, signal.Signals[name])
        assert owner.wait(30) == -signal.Signals[name]
    wait_until(lambda: not remains(Path(root), {int(janitor)}), what="the janitor to finish")
    assert remains(Path(root), pids) == []


@pytest.mark.long
@pytest.mark.usefixtures("sandbox")
def test_a_failed_start_shows_the_log_and_leaves_nothing() -> None:
    broken = Sandbox(slurm_conf="NoSuchSetting=1\n")
    with pytest.raises(SandboxError, match="NoSuchSetting"), broken:
        pass
    assert remains(broken.root, {broken.janitor_pid}) == []


@pytest.mark.long
def test_a_forgotten_job_stays_in_accounting(sandbox: Sandbox) -> None:
    job = sandbox.sbatch("beta", "exit 3")
    sandbox.wait_forgotten("beta", job)
    assert "JobId" not in sandbox.run("beta", "scontrol", "show", "job", job, check=False)
    assert sandbox.state("beta", job) == "FAILED"


@pytest.mark.long
def test_the_samples_show_every_common_state(sandbox: Sandbox) -> None:
    samples = submit_samples(sandbox)
    states = {name: sandbox.state(sample.cluster, sample.job_id) for name, sample in samples.items()}
    assert set(states.values()) == {"RUNNING", "PENDING", "FAILED", "COMPLETED"}
    odd = samples[ODD_NAME]
    assert odd.folder.name == ODD_FOLDER
    assert "\repoch   8 |\x1b[36m████".encode() in (odd.folder / f"slurm-{odd.job_id}.out").read_bytes()
