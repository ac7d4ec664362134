"""The real ssh, rsync and scp inside real jobs, and a recorder in place of VS Code."""

import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from slurmtui.config.hosts import read_ssh_hosts
from tests.sandbox import wait_until
from tests.support.driver import eventually
from tests.support.inside import (
    command_lines,
    connected,
    fetch,
    recorder,
    running,
    serving,
    ssh,
    ssh_config_for,
    steps,
    user_with_tools,
)
from tests.support.laptop import Laptop
from tests.support.site import is_running, unique_sleep
from tests.support.terminal import Terminal

long = pytest.mark.long
AWKWARD = """a "b" 100%d 'c' #e $HOME \\f!* é"""


def leftovers(user):
    """Returns the files and the processes that the user's proxies have on the node."""
    found = subprocess.run(["pgrep", "-afu", user.name, "slurmtui-sshd"], capture_output=True, text=True)
    files = ["find", "/tmp", "-maxdepth", "1", "-name", "slurmtui-sshd.*", "-user", user.name]
    return found.stdout + subprocess.run(files, capture_output=True, text=True).stdout


@long
@pytest.mark.parametrize("settings", [{"host": "alpha"}, {"host": "single", "transport": "openssh"}])
def test_ssh_lands_in_the_job_with_its_environment_whatever_the_paths(sandbox, tmp_path, settings):
    (folder := tmp_path / AWKWARD).mkdir()
    (folder / "click.py").write_text("raise SystemExit('imported from the current folder')")
    (folder / "elsewhere").mkdir()
    setup = """export ODD='a "b" \\"#c, é' LAST='d\\' LINES2='e\nf'"""
    laptop = Laptop(folder / "elsewhere", sandbox.ssh_config).configure(site=settings | {"setup": setup})
    job, _ = running(sandbox, "--gres=gpu:2", "--nodes=2")
    config = ssh_config_for(laptop, job, "--node=1", env={"XDG_STATE_HOME": str(folder / "state")})
    asked = 'echo "$SLURM_JOB_ID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(id -un) $ODD"; cat; exit 7'
    result = ssh(config, "job", asked, code=7, input="typed", cwd=folder)
    assert result.stdout == f'{job} alpha-2 0,1 {sandbox.user.name} a "b" \\"#c, é\ntyped'
    assert result.stderr == ""
    assert not (sandbox.user.home / ".ssh").exists()
    wait_until(lambda: not steps(sandbox, job) and not leftovers(sandbox.user))


@long
def test_several_connections_carry_files_a_terminal_and_a_port_at_once(sandbox, laptop):
    # Where /dev/pts is mounted as usual, anyone's sshd can give a terminal. Here it may not be.
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=(user := sandbox.add_user()))
    subprocess.run(["usermod", "--append", "--groups=tty", user.name], check=True)
    job, folder, port = serving(sandbox, user)
    config = ssh_config_for(laptop.configure("odd"), job)
    sent = laptop.file("sent", os.urandom(3_000_000))
    with socket.create_server(("127.0.0.1", 0)) as free:
        near = free.getsockname()[1]
    commands = [
        ["rsync", "-s", "-e", f"ssh -F {config}", sent, f"job:{folder}/by-rsync"],
        ["scp", "-F", config, f"job:{folder}/hello", laptop.folder / "by-sftp"],
    ]
    with connected(config, "cat", f"-L{near}:127.0.0.1:{port}"), ThreadPoolExecutor() as pool:
        copies = pool.map(lambda argv: subprocess.run(argv, timeout=120).returncode, commands)
        assert "/dev/pts/" in ssh(config, "-tt", "job", "tty").stdout
        assert list(copies) == [0, 0]
        assert fetch(f"http://127.0.0.1:{near}/hello") == b"hello from the job"
        # Only the job's own server listens, apart from srun, as for any step.
        pids = subprocess.check_output(["pgrep", "-u", user.name], text=True).split()
        sockets = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
        sockets = [line for line in sockets if '"srun"' not in line]
        ours = [line.split()[3] for line in sockets if any(f"pid={pid}," in line for pid in pids)]
        assert ours == [f"127.0.0.1:{port}"]
        assert (laptop.state / "ssh-1/host_key").read_text().split("\n")[3] not in command_lines()
    assert (folder / "by-rsync").read_bytes() == sent.read_bytes()
    assert (laptop.folder / "by-sftp").read_text() == "hello from the job"


@long
def test_only_our_key_gets_in_and_only_our_host_key_is_taken(sandbox, laptop):
    job, _ = running(sandbox)
    config, keys = ssh_config_for(laptop.configure("alpha"), job), laptop.state / "ssh-1"
    public = sandbox.key.with_suffix(".pub").read_text()
    sandbox.user.write(".ssh/authorized_keys", public)
    other = laptop.file("other.ssh", config.read_text().replace(f"{keys}/key", str(sandbox.key)))
    assert "Permission denied (publickey)" in ssh(other, "job", "true", code=255).stderr
    (keys / "known_hosts").write_text(f"slurmtui-job {public}")
    assert "Host key verification failed" in ssh(config, "job", "true", code=255).stderr
    wait_until(lambda: not leftovers(sandbox.user))
    assert [path.name for path in (keys, *keys.iterdir()) if path.stat().st_mode & 0o077] == []
    (keys / "key").unlink()
    ssh(ssh_config_for(laptop, job), "job", "true")


@long
@pytest.mark.parametrize("end", ["kill the proxy", "kill ssh", "cut the link", "cancel the job"])
def test_nothing_is_left_on_the_cluster(sandbox, laptop, end):
    sandbox.add_alias("odd", link := sandbox.link("alpha"))
    job, _ = running(sandbox)
    with connected(ssh_config_for(laptop.configure("odd"), job), sleep := unique_sleep()) as process:
        wait_until(lambda: is_running(sleep))
        assert steps(sandbox, job) == ["slurmtui"] and leftovers(sandbox.user)
        proxy = int(subprocess.check_output(["pgrep", "-P", str(process.pid)]))
        {
            "kill the proxy": lambda: os.kill(proxy, signal.SIGKILL),
            "kill ssh": process.kill,
            "cut the link": link.drop,
            "cancel the job": lambda: sandbox.run("alpha", "scancel", job),
        }[end]()
        # This also waits for the proxy, which has the same stderr.
        assert b"Traceback" not in process.stderr.read()
        assert process.wait(30) != 0
    wait_until(lambda: not (is_running(sleep) or leftovers(sandbox.user)))
    if end != "cancel the job":
        wait_until(lambda: not steps(sandbox, job))
        assert sandbox.state("alpha", job) == "RUNNING"


@long
def test_a_job_that_was_submitted_from_inside_outlives_the_connection(sandbox, laptop):
    job, _ = running(sandbox)
    config, sleep = ssh_config_for(laptop.configure("alpha"), job), unique_sleep()
    with connected(config, f"sbatch --quiet --wrap='{sleep} 2>&1 | cat'; cat") as process:
        wait_until(lambda: is_running(sleep))
        process.communicate(timeout=60)
    wait_until(lambda: not steps(sandbox, job) and not leftovers(sandbox.user))
    assert is_running(sleep)


@long
def test_on_a_machine_with_no_scheduler_it_has_the_jobs_gpu_and_ends_with_it(sandbox, laptop):
    laptop.configure(box={"host": "alpha", "scheduler": "process", "gpu_ids": [3]})
    job = laptop.run("submit", laptop.file("a.sh", "#!/bin/sh\n#SBATCH --gpus=1\nsleep 300\n")).stdout.strip()
    try:
        wait_until(lambda: laptop.run("status", job).stdout.strip() == "RUNNING")
        sleep = unique_sleep()
        with connected(ssh_config_for(laptop, job), f"echo $CUDA_VISIBLE_DEVICES; {sleep}") as process:
            assert process.stdout.readline() == b"3\n"
            wait_until(lambda: is_running(sleep))
            laptop.run("cancel", job, "--yes")
            assert f"{job} no longer runs there" in process.stderr.read().decode()
        wait_until(lambda: not (is_running(sleep) or leftovers(sandbox.user)))
    except BaseException:
        laptop.run("cancel", job, "--yes")
        raise


def test_a_terminal_works_or_the_node_is_said_to_give_none(sandbox, laptop):
    job, _ = running(sandbox)
    config = ssh_config_for(laptop.configure("alpha"), job)
    if re.search(r" /dev/pts .*gid=", Path("/proc/mounts").read_text()):
        assert "/dev/pts/" in ssh(config, "-tt", "job", "tty").stdout
    else:
        assert "Use `slurmtui shell`" in ssh(config, "-tt", "job", "tty", code=255).stderr


def test_an_entry_leads_to_no_other_job_with_its_id(sandbox, laptop):
    job, _ = running(sandbox)
    entry = ssh_config_for(laptop.configure("alpha"), job).read_text()
    earlier = re.sub(r"(?<=--submitted=)\d+", lambda time: str(int(time[0]) - 1), entry)
    result = ssh(laptop.file("old.ssh", earlier), "job", "true", code=255)
    assert f"alpha:{job} is not the job that this ssh entry was made for" in result.stderr


def test_a_job_that_does_not_run_or_is_anothers_is_refused_with_nothing_on_stdout(sandbox, laptop):
    held = sandbox.sbatch("alpha", "true", "--hold")
    foreign, _ = running(sandbox, user=sandbox.other_user)
    laptop.configure("alpha")
    for job, said in ((held, "It is PENDING"), (foreign, f"belongs to {sandbox.other_user.name}")):
        result = laptop.run("proxy", job, code=1)
        assert (said in result.stderr, result.stdout) == (True, "")
    sandbox.run("alpha", "scancel", held)
    assert "It is CANCELLED" in laptop.run("proxy", held, "--ssh-config", code=1).stderr


def test_a_node_with_no_sshd_is_named_before_any_editor_opens(sandbox, laptop):
    # The nodes are this machine, so the step is made to look in other folders.
    srun = f"""for word; do shift; set -- "$@" "$(printf %s "$word" | sed s,/sbin,/none,g)"; done
PATH=/usr/bin:/bin exec {shutil.which("srun")} "$@" """
    user = user_with_tools(sandbox, srun=srun)
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    job, _ = running(sandbox, user=user)
    path, opened = recorder(laptop.configure("odd").folder, "code")
    for arguments in (("proxy", job), ("code", job, "--yes")):
        assert "There is no sshd on alpha-" in laptop.run(*arguments, code=1, env={"PATH": path}).stderr
    assert not opened.exists()


def opened_folder(opened):
    """Returns the ssh host and the folder that VS Code was given."""
    option, address = opened.read_text().splitlines()
    parts = urlsplit(address)
    assert (option, parts.scheme) == ("--folder-uri", "vscode-remote")
    return parts.netloc.removeprefix("ssh-remote+"), unquote(parts.path)


@long
def test_code_changes_the_ssh_config_only_when_told_and_only_once(sandbox, laptop):
    job, folder = running(sandbox)
    path, opened = recorder(laptop.configure("alpha").folder, "code")
    env = {"PATH": path, "XDG_STATE_HOME": str(laptop.folder / AWKWARD)}
    own = "User nobody\nHost *\n  ProxyJump nowhere\n  StrictHostKeyChecking no\n"
    (config := Path.home() / ".ssh/config").parent.mkdir()
    config.symlink_to(laptop.file("dotfile", own))

    assert "Add --yes" in laptop.run("code", job, code=2, env=env).stderr
    with Terminal(["env", *map("=".join, env.items()), *laptop.argv("code", job)]) as terminal:
        terminal.see("Add it? [y/N]")
        terminal.type("n\r")
        terminal.see("VS Code was not opened", "exit=1")
    assert (config.read_text(), opened.exists()) == (own, False)

    assert "installs its own server" in laptop.run("code", job, "--yes", env=env).stderr
    changed = config.read_text()
    assert config.is_symlink() and changed.endswith(own) and "ProxyCommand" not in changed
    host, where = opened_folder(opened)
    assert (ssh(config, host, "echo $SLURM_JOB_ID").stdout, where) == (f"{job}\n", str(folder))

    second, _ = running(sandbox)
    laptop.run("code", second, env=env)
    assert config.read_text() == changed
    assert ssh(config, opened_folder(opened)[0], "echo $SLURM_JOB_ID").stdout == f"{second}\n"
    assert ssh(config, host, "echo $SLURM_JOB_ID").stdout == f"{job}\n"


def test_code_needs_no_login_to_say_that_there_is_no_editor(laptop):
    said = laptop.run("code", "nowhere:1", code=1, env={"PATH": str(laptop.folder)}).stderr
    assert "VS Code was not found" in said


async def test_the_key_asks_before_it_opens_the_editor(sandbox, laptop, monkeypatch):
    job, folder = running(sandbox)
    path, opened = recorder(laptop.configure("alpha").folder, "code")
    monkeypatch.setenv("PATH", path)
    async with laptop.app(size=(80, 24)) as app:
        await app.see_row(job, "Running")
        await app.press("V")
        await app.see("Change your ssh config?")
        assert not (Path.home() / ".ssh").exists()
        await app.press("y")
        await app.see("Opening VS Code")
        await eventually(opened.exists)
    assert opened_folder(opened)[1] == str(folder)
    assert "Include" in (Path.home() / ".ssh/config").read_text()
    # A job is not offered as a cluster.
    assert read_ssh_hosts() == []
