"""Jobs, logs, browsing and downloads on the sites that trip tools up."""

import asyncio
import os
import shutil

import pytest

from slurmtui.errors import LoginRefused, TimedOut, Unreachable
from slurmtui.model.job import State
from slurmtui.model.question import attended
from slurmtui.remote.command import Command
from slurmtui.remote.shell_pool import Lane
from slurmtui.services.jobs.lookup import take_snapshot
from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.paths import list_folder
from tests.support.driver import eventually
from tests.support.site import Site, is_running, unique_sleep
from tests.support.twins import FOLDER, NAME, files_under, start_twins

NOISE = "echo 'Quota | 93% full'; printf 'no newline \\377'; sh -c 'echo Maintenance soon >&2'\n"
SLURM_TOOLS = ("squeue", "sacct", "sbatch", "scancel")

# The file that every start reads, the one that only a login shell reads, and how to extend PATH.
SHELLS = {
    "bash": (".bashrc", ".bash_profile", 'PATH="$HOME/slurm:$PATH"'),
    "zsh": (".zshenv", ".zprofile", 'PATH="$HOME/slurm:$PATH"'),
    "tcsh": (".cshrc", ".login", 'setenv PATH "$HOME/slurm":"$PATH"'),
    "fish": (".config/fish/config.fish", None, "set -gx PATH $HOME/slurm $PATH"),
}


@pytest.fixture(scope="module")
def without_slurm(sandbox):
    """A folder that, first on PATH, makes Slurm's commands fail as missing ones do."""
    folder = sandbox.root / "no-slurm"
    folder.mkdir()
    for tool in SLURM_TOOLS:
        (folder / tool).write_text(f"#!/bin/sh\necho '{tool}: not found' >&2\nexit 127\n")
        (folder / tool).chmod(0o755)
    return folder


def user_of(sandbox, without_slurm, shell, *, on_login_path):
    always, at_login, extend = SHELLS[shell]
    hide = extend.replace("$HOME/slurm", str(without_slurm)) + "\n"
    reveal = extend + "\n" if on_login_path else ""
    if at_login:
        files = {always: NOISE + hide, at_login: NOISE + hide + reveal}
    else:
        files = {always: NOISE + hide + (reveal and f"status is-login; and {reveal}")}
    user = sandbox.add_user(shell, files)
    (user.home / "slurm").mkdir()
    for tool in SLURM_TOOLS:
        (user.home / "slurm" / tool).symlink_to(shutil.which(tool))
    return user


async def whole_loop(sandbox, laptop, user=None):
    async with laptop.workspace() as workspace:
        site = Site(laptop, workspace.cluster("site"), sandbox.folder(FOLDER, user))
        script = "mkdir out; seq 400000 >out/big; echo 'wow!' >'out/a b'; echo ready; sleep 300"
        job_id = await site.submit(script, f"--job-name={NAME}!")
        log = site.folder / f"slurm-{job_id}.out"
        await eventually(lambda: log.exists() and log.read_text())
        jobs, text, entries, report = await asyncio.gather(
            site.listed(),
            site.log(job_id),
            list_folder(site.cluster, f"{site.folder}/out"),
            Download(site.cluster, [f"{site.folder}/out"], laptop.downloads).run(),
        )
        assert (jobs[job_id].name, jobs[job_id].state, text) == (f"{NAME}!", State.RUNNING, "ready\n")
        assert ([entry.name for entry in entries], report.complete) == (["a b", "big"], True)
        assert files_under(laptop.downloads / "out") == files_under(site.folder / "out")
        assert await site.cancel(job_id) == "cancelled"
        assert sandbox.state("alpha", job_id) == "CANCELLED"
        return workspace.command_log


@pytest.mark.long
@pytest.mark.parametrize("shell", SHELLS)
async def test_slurm_only_on_a_noisy_login_shells_path(sandbox, laptop, without_slurm, shell):
    user = user_of(sandbox, without_slurm, shell, on_login_path=True)
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    await whole_loop(sandbox, laptop.configure(site={"host": "odd"}), user)
    async with laptop.configure(site={"host": "odd", "login_shell": False}).workspace() as workspace:
        assert "commands were not found" in (await take_snapshot(workspace.cluster("site"), 60)).error.title


@pytest.mark.long
@pytest.mark.parametrize("shell", SHELLS)
async def test_slurm_behind_setup(sandbox, laptop, without_slurm, shell):
    user = user_of(sandbox, without_slurm, shell, on_login_path=False)
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    assert 'setup = "module load slurm"' in laptop.configure(site={"host": "odd"}).run("jobs", code=3).stderr
    await whole_loop(sandbox, laptop.configure(site={"host": "odd", "setup": SHELLS[shell][2]}), user)


async def test_a_job_inherits_the_login_environment_with_its_functions(sandbox, laptop):
    profile = 'export FROM_LOGIN=yes; module() { echo "loaded $2"; }; export -f module; ulimit -S -n 777\n'
    user = sandbox.add_user("bash", {".bash_profile": profile})
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    script = laptop.file("a.sh", '#!/bin/bash\nmodule load cuda; echo "$FROM_LOGIN $(ulimit -n)"\n')
    printed = laptop.configure("odd").run("submit", script, "--follow").stdout
    assert printed.endswith("loaded cuda\nyes 777\n")


async def test_a_profile_that_switches_shell_works_and_one_that_exits_is_explained(sandbox, laptop):
    user = sandbox.add_user("bash", {".bash_profile": "exec zsh\n", ".zshrc": ""})
    sandbox.add_alias("odd", sandbox.servers["alpha"], user=user)
    assert laptop.configure("odd").json("jobs") == []
    user.write(user.home / ".bash_profile", "echo 'open terminal failed'; exit 1\n")
    stderr_text = laptop.run("jobs", code=3).stderr
    assert "open terminal failed" in stderr_text
    assert "login_shell = false" in stderr_text
    assert laptop.configure("odd", odd={"login_shell": False}).json("jobs") == []


@pytest.mark.parametrize("host", ["noisy", "nosftp"], ids=["broken", "forbidden"])
async def test_without_sftp(sandbox, laptop, host):
    await whole_loop(
        sandbox, laptop.configure(site={"host": host}), sandbox.csh_user if host == "noisy" else None
    )


@pytest.mark.parametrize("sessions", [10, 2, 1])
async def test_few_sessions(sandbox, laptop, sessions):
    server = sandbox.add_server(f"sessions-{sessions}", f"MaxSessions {sessions}")
    sandbox.add_alias("odd", server)
    await whole_loop(sandbox, laptop.configure(site={"host": "odd"}))
    assert server.logins() == 1
    assert server.log.read_text().count("no more sessions") <= 1


@pytest.mark.long
async def test_with_one_session_a_download_and_polls_take_turns(sandbox, laptop, set_timings):
    set_timings(transfer_chunk=0.01)
    folder = sandbox.folder("big")
    (folder / "file").write_bytes(os.urandom(40 << 20))
    async with laptop.configure("single").workspace() as workspace:
        cluster = workspace.cluster("single")
        await cluster.connect()
        download = Download(cluster, [f"{folder}/file"], laptop.downloads)
        running = asyncio.create_task(download.run())
        await eventually(lambda: download.report.copied_bytes)
        await cluster.scheduler.list_jobs()
        assert download.report.copied_bytes < download.report.total_bytes
        await running
    assert files_under(laptop.downloads) == files_under(folder)


@pytest.mark.parametrize("offers", ["a shell", "only SFTP"])
async def test_files_on_another_host(sandbox, laptop, offers):
    only_sftp = ["ForceCommand internal-sftp"] if offers == "only SFTP" else []
    server = sandbox.add_server(f"transfer-{len(only_sftp)}", *only_sftp)
    sandbox.add_alias("transfer", server)
    laptop.configure(site={"host": "nosftp", "files_host": "transfer"})
    await asyncio.to_thread(laptop.run, "jobs")
    assert server.logins() == 0
    log = await whole_loop(sandbox, laptop)
    assert server.logins() == 1
    assert not [entry for entry in log.entries if entry.cluster == "site" and "-file" in entry.text]


async def test_a_refusal_by_the_files_host_is_not_retried_and_jobs_still_work(sandbox, laptop):
    server = sandbox.add_server("transfer-refusing")
    sandbox.add_alias("transfer", server, key=sandbox.wrong_key)
    async with laptop.configure(site={"host": "alpha", "files_host": "transfer"}).workspace() as workspace:
        cluster = workspace.cluster("site")
        assert (await take_snapshot(cluster, 60)).error is None
        for _ in range(3):
            with pytest.raises(LoginRefused, match="site's files host"):
                await cluster.files.list("/")
        assert [entry.cluster for entry in workspace.command_log.entries if entry.failed] == [
            "site's files host"
        ]
        sandbox.add_alias("transfer", server)
        with attended():
            await cluster.connect()
        assert await cluster.files.list("/")


@pytest.mark.long
@pytest.mark.parametrize("sessions", [10, 2])
async def test_a_stuck_sacct_holds_up_nothing_and_times_out(sandbox, laptop, set_timings, sessions):
    twins, stuck = start_twins(sandbox), unique_sleep()
    tools = sandbox.folder("bin")
    sandbox.user.write(tools / "sacct", f"#!/bin/sh\nexec {stuck}\n").chmod(0o755)
    sandbox.add_alias("odd", sandbox.add_server(f"stuck-{sessions}", f"MaxSessions {sessions}"))
    laptop.configure(site={"host": "odd", "setup": f"PATH={tools}:$PATH"})
    async with laptop.app() as user:
        await eventually(lambda: is_running(stuck))
        await user.see("● site", "first line from alpha")
        await user.press("f")
        await user.see("results/")
        await user.press("d")
        await user.see("2 files downloaded")
        held = sandbox.sbatch("alpha", "true", "--hold")
        await user.press("escape")
        await user.refresh_until_row("site", held, "Held")
        assert is_running(stuck)
    await eventually(lambda: not is_running(stuck), "quitting to end it")

    set_timings(slurm_query=1)
    async with laptop.app() as user:
        await user.see("Accounting on site is not answering", "● site")
        await user.see_row("site", twins.id, "Running")


@pytest.mark.long
async def test_a_dead_mount_holds_up_nothing(sandbox, laptop):
    """Opening a pipe that nobody writes to hangs as a read on a dead mount does."""
    folder = sandbox.folder("mount")
    os.mkfifo(folder / "dead")
    (folder / "log").write_text("fine")
    async with laptop.workspace() as workspace:
        cluster = workspace.cluster("alpha")
        await cluster.connect()
        hung = asyncio.create_task(cluster.host.run(Command(("cat", f"{folder}/dead"), timeout=5), Lane.LOG))
        await eventually(lambda: is_running(f"cat {folder}/dead"))
        assert (await cluster.files.read(f"{folder}/log", 0, 9)).data == b"fine"
        assert (await cluster.scheduler.list_jobs()).notes == ()
        assert not hung.done()
        with pytest.raises(TimedOut) as error:
            await hung
        assert error.value.exit_code == Unreachable.exit_code
        await eventually(lambda: not is_running(f"cat {folder}/dead"))
