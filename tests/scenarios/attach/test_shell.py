"""Shells and commands inside real jobs, in a real terminal and with none."""

import os
import re
import shutil
import signal
import socket
import subprocess
from functools import partial

import pytest

from slurmtui.errors import ActionFailed
from slurmtui.services.attach import node
from slurmtui.services.attach.shell import run_shell
from slurmtui.services.jobs.lookup import find_job
from tests.sandbox import wait_until
from tests.support.inside import running, ssh, ssh_config_for, steps, user_with_tools
from tests.support.site import is_running, unique_sleep
from tests.support.terminal import Terminal

long = pytest.mark.long
WAYS = {
    "asyncssh": {"host": "alpha"},
    "openssh": {"host": "alpha", "transport": "openssh"},
    "one session": {"host": "single"},
    "one openssh session": {"host": "single", "transport": "openssh"},
    "this machine": {},
}


@pytest.fixture(
    params=[pytest.param(way, marks=[long] * (way not in ("asyncssh", "openssh"))) for way in WAYS]
)
def way_in(request, sandbox, laptop, monkeypatch):
    """Configures the cluster `site`, and gives a way to start a job of its user's."""
    laptop.configure(site=dict(WAYS[request.param]))
    if WAYS[request.param]:
        return partial(running, sandbox)
    monkeypatch.setenv("SHELL", "/bin/bash")
    for name, value in sandbox.clusters["alpha"].variables.items():
        monkeypatch.setenv(name, value)

    def running_as_us(*options):
        argv = ["sbatch", "--parsable", "--wrap=sleep 300", *options]
        job = subprocess.check_output(argv, cwd=laptop.folder, text=True).strip()
        sandbox.wait_for("alpha", job, "RUNNING")
        return job, laptop.folder

    return running_as_us


def enter(terminal, line, *expected):
    terminal.type(f"{line}\r")
    terminal.see(*expected)


def test_a_shell_sees_the_gpus_and_follows_resizes_and_ctrl_c(sandbox, laptop, way_in):
    job, folder = way_in("--gres=gpu:2")
    (folder / "text").write_text("".join(f"row {number}\n" for number in range(100)))
    sleep = unique_sleep()
    with Terminal(laptop.argv("shell", f"site:{job}")) as terminal:
        terminal.see(f"Entering site:{job} on alpha-")
        enter(terminal, 'echo "in $SLURM_JOB_ID with $CUDA_VISIBLE_DEVICES"', f"in {job} with 0,1")
        enter(terminal, "stty size", "24 80")
        terminal.tmux("resize-window", "-x", "100", "-y", "30")
        enter(terminal, "until stty size | grep 3.' '1; do sleep 0.1; done", "30 100")
        enter(terminal, sleep)
        wait_until(lambda: is_running(sleep))
        terminal.press("C-c")
        wait_until(lambda: not is_running(sleep))
        enter(terminal, "more text", "row 28", "--More--")
        terminal.press("q")
        wait_until(lambda: "--More--" not in terminal.screen)
        enter(terminal, "exit 7", "exit=7")
    assert sandbox.state("alpha", job) == "RUNNING"


def test_a_command_gets_exact_arguments_and_bytes_and_gives_its_exit_code(sandbox, laptop, way_in):
    job, folder = way_in()
    data, word = os.urandom(300_000), "a 'b' $HOME !x\n\\%s é"
    argv = ("sh", "-c", 'cat; printf "%s|%s" "$PWD" "$1" >&2; exit 3', "sh", word)
    with laptop.start("shell", f"site:{job}", "--", *argv, stdin=subprocess.PIPE) as process:
        output, errors = process.communicate(data, timeout=60)
    assert (process.returncode, output == data) == (3, True)
    assert errors.decode() == f"{folder}|{word}"


@long
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_command_leaves_no_step(sandbox, laptop, way_in, stop, code):
    job, _ = way_in()
    sleep = unique_sleep()
    with laptop.start("shell", f"site:{job}", "--", "sh", "-c", f"echo up; {sleep}") as process:
        assert process.stdout.readline() == b"up\n"
        assert steps(sandbox, job) == ["slurmtui"]
        process.send_signal(stop)
        assert process.wait(30) == code
    wait_until(lambda: not is_running(sleep) and not steps(sandbox, job))


@pytest.mark.parametrize("alias", ["alpha", pytest.param("single", marks=long)])
def test_the_app_picks_a_node_and_comes_back_on_the_same_login(sandbox, laptop, alias):
    job, _ = running(sandbox, "--nodes=2", script="echo first line; sleep 300")
    logins = sandbox.servers[alias].logins()
    with Terminal(laptop.configure(alias).argv()) as terminal:
        terminal.see("first line")
        terminal.press("S")
        terminal.see("Which node", "alpha-2")
        terminal.press("j", "Enter")
        terminal.see("Entering")
        enter(terminal, 'echo "on $SLURMD_NODENAME!"', "on alpha-2!")
        enter(terminal, f"echo second | sed 's/$/ line/' >>slurm-{job}.out; exit", "● Running", "second line")
        terminal.press("?")
        terminal.see("submit a script")
        terminal.press("q", "q")
        terminal.see("exit=0")
    assert sandbox.servers[alias].logins() == logins + 1


@long
def test_nodes_and_jobs_that_cannot_be_entered_say_why(sandbox, laptop):
    job, _ = running(sandbox, "--nodes=2")
    assert (
        laptop.run("shell", f"alpha:{job}", "--node", 1, "--", "printenv", "SLURMD_NODENAME").stdout
        == "alpha-2\n"
    )
    assert "It runs on alpha-1, alpha-2" in laptop.run("shell", f"alpha:{job}", "--node=x", code=2).stderr
    held = sandbox.sbatch("alpha", "true", "--hold")
    assert "is not running" in laptop.run("shell", f"alpha:{held}", code=1).stderr


@long
def test_a_slow_command_has_only_its_own_output_on_stderr(sandbox, laptop):
    job, _ = running(sandbox)
    said = laptop.run("shell", f"alpha:{job}", "--", "sh", "-c", r"printf a >&2; sleep 2; printf '\036' >&2")
    assert (said.stdout, said.stderr) == ("", "a\036")


@long
def test_a_signal_is_the_commands_own_to_handle_or_to_die_of(sandbox, laptop):
    job, _ = running(sandbox)
    said = laptop.run("shell", f"alpha:{job}", "--", "sh", "-c", "kill -9 $$; echo on", code=137)
    assert (said.stdout, said.stderr) == ("", "")
    script = "trap 'echo saved; exit 6' USR1; echo up; while :; do sleep 0.1; done"
    with laptop.start("shell", f"alpha:{job}", "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == b"up\n"
        sandbox.run("alpha", "scancel", "--signal=USR1", job)
        assert (process.stdout.read(), process.wait(30)) == (b"saved\n", 6)


@long
def test_an_array_is_entered_by_task(sandbox, laptop):
    array = sandbox.sbatch(
        "alpha",
        "echo $SLURM_JOB_ID >id$SLURM_ARRAY_TASK_ID; sleep 300",
        "--array=1-2",
        cwd=sandbox.folder("a"),
    )
    for task in (1, 2):
        sandbox.wait_for("alpha", f"{array}_{task}", "RUNNING")
    assert f"Name one: alpha:{array}_1" in laptop.run("shell", f"alpha:{array}", code=2).stderr
    laptop.run("shell", f"alpha:{array}_1", "--", "sh", "-c", 'test "$(cat id1)" = "$SLURM_JOB_ID"')


@long
def test_a_step_that_slurm_refuses_says_why_in_the_app_and_the_command(sandbox, laptop):
    user = user_with_tools(sandbox, srun='exec /usr/bin/srun --mem=60G "$@"')
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    job, _ = running(sandbox, script="echo first line; sleep 300", user=user)
    assert "Unable to create step" in laptop.configure("odd").run("shell", job, "--", "true", code=1).stderr
    with Terminal(laptop.argv()) as terminal:
        terminal.see("first line")
        terminal.press("S")
        terminal.see("Could not connect to", "Unable to create step", "● Running")


@long
async def test_a_step_that_hangs_is_given_up_by_the_clock_or_by_ctrl_c(sandbox, laptop, set_timings):
    sleep = unique_sleep()
    user = user_with_tools(sandbox, srun=f"echo 'srun: step creation disabled, retrying' >&2; exec {sleep}")
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    job, _ = running(sandbox, user=user)
    set_timings(start_in_a_job=2)
    async with laptop.configure("odd").workspace() as workspace:
        target = await find_job(workspace, job)
        with pytest.raises(ActionFailed, match="creation disabled, retrying\nNothing had started"):
            await run_shell((await node.nodes_of(target.cluster, target.summary))[0], ["true"])
    wait_until(lambda: not is_running(sleep))
    with Terminal(laptop.argv("shell", job)) as terminal:
        wait_until(lambda: is_running(sleep))
        terminal.press("C-c")
        terminal.see("exit=130")
        wait_until(lambda: not is_running(sleep))


@long
@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
def test_a_lost_connection_and_a_refused_terminal_are_reported(sandbox, laptop, transport):
    job, _ = running(sandbox)
    link = sandbox.link("alpha")
    sandbox.add_alias("odd", link)
    with Terminal(laptop.configure("odd", odd={"transport": transport}).argv("shell", job)) as terminal:
        terminal.see("Entering")
        enter(terminal, "echo $((6*7))", "42")
        link.drop()
        terminal.see("The connection to odd was lost", "exit=3")
    wait_until(lambda: not steps(sandbox, job))
    sandbox.add_alias("odd", sandbox.add_server(f"notty-{transport}", "PermitTTY no"))
    with Terminal(laptop.argv("shell", job)) as terminal:
        terminal.see("does not allow a terminal in SSH sessions", "exit=1")


@pytest.mark.parametrize(
    ("shell", "by_setup"),
    [("tcsh", False), *(pytest.param(each, True, marks=long) for each in ("tcsh", "bash", "zsh", "fish"))],
)
def test_srun_only_on_the_login_path_or_behind_setup(sandbox, laptop, shell, by_setup):
    file, extend = {
        "tcsh": (".cshrc", 'setenv PATH "$HOME/{}":"$PATH"'),
        "bash": (".bash_profile", 'PATH="$HOME/{}:$PATH"'),
        "zsh": (".zshenv", 'PATH="$HOME/{}:$PATH"'),
        "fish": (".config/fish/config.fish", "set -gx PATH $HOME/{} $PATH"),
    }[shell]
    files = {file: f"echo Quota is full\n{extend.format('none')}\n", "none/srun": "#!/bin/sh\nexit 127\n"}
    files |= {".zshrc": ""} | ({} if by_setup else {".login": extend.format("slurm") + "\n"})
    user = sandbox.add_user(shell, files)
    (user.home / "none/srun").chmod(0o755)
    (user.home / "slurm").mkdir()
    (user.home / "slurm/srun").symlink_to(shutil.which("srun"))
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    job, _ = running(sandbox, user=user)
    laptop.configure("odd", odd={"setup": extend.format("slurm")} if by_setup else {})
    assert laptop.run("shell", job, "--", "echo", "wow!\n'x'").stdout == "wow!\n'x'\n"
    with Terminal(laptop.argv("shell", job)) as terminal:
        terminal.see("Entering")
        enter(terminal, "printenv SLURM_JOB_ID | sed 's/^/job /'", f"job {job}")
        enter(terminal, "exit 4", "exit=4")


@long
def test_ssh_to_the_node_goes_by_its_address(sandbox, laptop):
    server = sandbox.servers["alpha"]
    settings = f"Host localhost\nHostName 127.0.0.1\nPort {server.port}\nHost *\nBatchMode yes\n"
    # Were the node's name used, it would fail here, with no look-up.
    settings += "Host alpha-*\nProxyCommand false\n"
    files = {".ssh/config": settings, ".ssh/known_hosts": sandbox.known_hosts.read_text()}
    user = sandbox.add_user(
        "tcsh", files | {".ssh/id_ed25519": sandbox.key.read_text(), ".cshrc": "echo noise\n"}
    )
    (user.home / ".ssh/id_ed25519").chmod(0o600)
    sandbox.add_alias("odd", server, user=user)
    job, folder = running(sandbox, user=user)
    laptop.configure("odd", odd={"node_access": "ssh"})
    said = laptop.run("shell", job, "--", "sh", "-c", 'echo "$PWD ${SLURM_JOB_ID-no step}!"; exit 5', code=5)
    assert (said.stdout, said.stderr) == (f"{folder} no step!\n", "")
    assert ssh(ssh_config_for(laptop, job), "job", "echo through").stdout.endswith("through\n")
    with Terminal(laptop.argv("shell", job)) as terminal:
        terminal.see("Entering", "job!")
        enter(terminal, "stty size", "24 80")
        enter(terminal, "exit 6", "exit=6")
    (user.home / ".ssh/id_ed25519").unlink()
    assert "Permission denied" in laptop.run("shell", job, "--", "true", code=1).stderr


def test_a_new_interactive_job_from_the_app_ends_with_its_shell(sandbox, laptop):
    with Terminal(laptop.configure("alpha").argv()) as terminal:
        terminal.see("● alpha")
        terminal.press("I")
        terminal.see("Interactive job on alpha")
        enter(terminal, "--gres=gpu:1 -J 'my try'", "Asking alpha")
        enter(terminal, 'echo "$SLURM_JOB_NAME has $CUDA_VISIBLE_DEVICES"', "my try has 0")
        (job,) = sandbox.clusters["alpha"].live_jobs()
        enter(terminal, "exit", "my try", "Done")
    assert sandbox.state("alpha", job) == "COMPLETED"


@long
def test_an_interactive_job_that_waits_can_be_given_up_and_a_refusal_is_told(sandbox, laptop):
    with Terminal(laptop.argv("allocate", "-c", "alpha", "--", "--begin=now+1hour")) as terminal:
        terminal.see("queued and waiting")
        (job,) = sandbox.clusters["alpha"].live_jobs()
        terminal.press("C-c")
        terminal.see("exit=130")
        sandbox.wait_for("alpha", job, "CANCELLED")
    with Terminal(laptop.argv("allocate", "-c", "alpha", "--", "-p", "nowhere")) as terminal:
        terminal.see("No interactive job started", "nvalid partition", "exit=1")


def test_allocate_is_refused_before_any_login(offline_laptop):
    laptop = offline_laptop.configure(a={"read_only": True}, b={"scheduler": "process"}, c={})
    assert "a is read-only" in laptop.run("allocate", "-c", "a", code=1).stderr
    assert "cannot start interactive jobs" in laptop.run("allocate", "-c", "b", code=1).stderr
    assert "needs a terminal" in laptop.run("allocate", "-c", "c", code=2).stderr
    assert "Choose which cluster" in laptop.run("allocate", code=2).stderr


@long
def test_the_demo_has_a_shell_and_forwards(offline_laptop):
    offline_laptop.config = None
    with Terminal(offline_laptop.argv("demo")) as terminal:
        terminal.see("● Running", "loss=0.")
        terminal.press("S")
        terminal.see("Entering")
        terminal.tmux("resize-window", "-x", "100", "-y", "30")
        enter(terminal, "until stty size | grep 3.' '1; do sleep 0.1; done", "30 100")
        enter(terminal, "exit 5", "● Running", "The shell ended with code 5")
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(30)
            terminal.press("B")
            terminal.see("The log mentions")
            enter(terminal, server.getsockname()[1], "clipboard: that link")
            server.accept()[0].close()  # The test connection.
            local = int(re.search(r"127\.0\.0\.1:(\d+)", terminal.screen)[1])
            with socket.create_connection(("127.0.0.1", local), 30) as near, server.accept()[0] as far:
                far.sendall(b"hi")
                assert near.recv(2) == b"hi"
        terminal.press("q")
        terminal.see("Quitting closes 1 forwarded port")
        terminal.press("y")
        terminal.see("exit=0")
