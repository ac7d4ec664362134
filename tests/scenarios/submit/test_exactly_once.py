"""A submit makes one job, whatever happens to the connection or the controller."""

import asyncio
import itertools
import random
import time

import pytest

from slurmtui.errors import ConnectionLost, SlurmtuiError, Uncertain, Unreachable
from slurmtui.model.submission import SubmitResult
from slurmtui.schedulers import submit_once
from slurmtui.services.jobs.lookup import take_snapshot
from slurmtui.services.submit.submit_request import SubmitRequest
from tests.sandbox import Sandbox
from tests.support.driver import eventually
from tests.support.laptop import Laptop
from tests.support.site import submit

pytestmark = pytest.mark.long


def names(sandbox):
    return sorted(sandbox.run("alpha", "squeue", "-h", "-o", "%j").split())


def wrapped_sbatch(sandbox, text):
    tools = sandbox.folder("bin")
    sandbox.user.write(tools / "sbatch", f"#!/bin/sh\n{text}\n", 0o755)
    return tools


def request(laptop, name, lines=""):
    return SubmitRequest(file=str(laptop.file(name, f"#!/bin/sh\n{lines}\nsleep 300\n")))


@pytest.mark.parametrize("scheduler", ["slurm", "process"])
async def test_cutting_the_connection_at_twenty_random_points(sandbox, laptop, scheduler):
    chance = random.Random(20)
    user = sandbox.add_user()
    with sandbox.link("alpha", rtt_ms=30) as link:
        sandbox.add_alias("cut", link, user=user)
        laptop.configure(site={"host": "cut", "scheduler": scheduler, "login_shell": False})
        async with laptop.workspace() as workspace:
            cluster, reported = workspace.cluster("site"), {}
            await cluster.connect()
            names, cuts, usual = (f"job{number}" for number in itertools.count()), 0, 60.0

            def cut():
                nonlocal cuts
                cuts += 1
                link.drop()

            while cuts < 20:
                # The last cut may not have been noticed yet.
                await submit_once.retry_through_outages(cluster.host, lambda: cluster.host_files.stat("/"))
                name, cuts_before, began = next(names), cuts, time.monotonic()
                timer = asyncio.get_running_loop().call_later(chance.random() * usual * 0.8, cut)
                try:
                    reported[name] = (await submit(cluster, request(laptop, name))).job_id
                except ConnectionLost as error:
                    assert "may have" not in str(error)
                timer.cancel()
                # The machine's load varies, so each submit that beats its cut gives the time to aim at.
                if cuts == cuts_before:
                    usual = time.monotonic() - began
            await submit_once.retry_through_outages(cluster.host, lambda: cluster.host_files.stat("/"))
            jobs = (await take_snapshot(cluster, 3600)).jobs
            sandbox.run("alpha", "pkill", "-u", user.name, "-x", "sleep", user=user, check=False)
            assert sorted((job.name, job.id) for job in jobs) == sorted(reported.items())
            logins = sum(entry.text == "(log in)" for entry in workspace.command_log.entries)
            assert logins > 10 and len(reported) > 5


@pytest.mark.parametrize("home", ["writable", "full"])
async def test_a_connection_lost_while_sbatch_runs(sandbox, laptop, set_timings, home):
    set_timings(submit_lookup_interval=0.1)
    tools = wrapped_sbatch(
        sandbox, '/usr/bin/sbatch "$@"; cd "${0%/*}"; touch taken; until [ -e go ]; do sleep 0.1; done'
    )
    setup = f"PATH={tools}:$PATH" + "; export XDG_STATE_HOME=/proc/none" * (home == "full")
    with sandbox.link("alpha") as link:
        sandbox.add_alias("cut", link)
        async with laptop.configure(site={"host": "cut", "setup": setup}).workspace() as workspace:
            sending = asyncio.create_task(submit(workspace.cluster("site"), request(laptop, "one")))
            await eventually((tools / "taken").exists)
            link.drop()
            (tools / "go").touch()
            assert (await sending).job_id == sandbox.run("alpha", "squeue", "-h", "-o", "%i").strip()


@pytest.mark.parametrize("lines", ["", "#SBATCH --comment='my own'"], ids=["free comment", "own comment"])
async def test_a_job_is_found_by_its_tag_when_sbatch_times_out(sandbox, laptop, set_timings, lines):
    set_timings(submit_lookup_interval=0.1)
    failure = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
    tools = wrapped_sbatch(sandbox, f'[ -e "${{0%/*}}/lose" ] || /usr/bin/sbatch "$@" >/dev/null; {failure}')
    async with laptop.configure(
        site={"host": "alpha", "setup": f"PATH={tools}:$PATH"}
    ).workspace() as workspace:
        submitted = await submit(workspace.cluster("site"), request(laptop, "one", lines))
        job_id, comment = sandbox.run("alpha", "squeue", "-h", "-o", "%i %k").strip().split(" ", 1)
        assert (submitted.job_id, comment == "my own") == (job_id, bool(lines))
        (tools / "lose").touch()
        with pytest.raises(Unreachable, match="did not accept the job"):
            await submit(workspace.cluster("site"), request(laptop, "two", lines))
    assert names(sandbox) == ["one"]


@pytest.mark.parametrize("taken", [True, False])
async def test_an_sbatch_that_hangs_is_never_called_a_refusal(sandbox, laptop, set_timings, taken):
    set_timings(submit_lookup_interval=0.1, sbatch=2, submit_grace=0, submit_outcome=2)
    hang = 'until [ -e "${0%/*}/go" ]; do sleep 0.1; done'
    steps = ['/usr/bin/sbatch "$@"', hang]
    tools = wrapped_sbatch(sandbox, "; ".join(steps if taken else reversed(steps)))
    laptop.configure(site={"host": "alpha", "setup": f"PATH={tools}:$PATH"})
    async with laptop.workspace() as workspace:
        sending = asyncio.create_task(submit(workspace.cluster("site"), request(laptop, "one")))
        await eventually(
            lambda: any(each.text.startswith("squeue") for each in workspace.command_log.entries)
        )
        (outcome,) = await asyncio.gather(sending, return_exceptions=True)
    (tools / "go").touch()
    assert isinstance(outcome, SubmitResult if taken else Uncertain)
    await eventually(lambda: names(sandbox) == ["one"])


async def test_a_controller_that_really_times_out(sandbox, tmp_path):
    with Sandbox(slurm_conf="MessageTimeout=2") as own:
        laptop = Laptop(tmp_path, own.ssh_config).configure("alpha")
        async with laptop.workspace() as workspace:
            with own.controller_frozen("alpha"):
                sending = asyncio.create_task(submit(workspace.cluster("alpha"), request(laptop, "one")))
                await eventually(
                    lambda: any(entry.text.startswith("squeue") for entry in workspace.command_log.entries)
                )
            try:
                expected = ["one"] if await sending else []
            except SlurmtuiError as error:
                assert not isinstance(error, Uncertain)
                expected = []
        assert names(own) == expected


@pytest.mark.parametrize("home", ["writable", "full"])
async def test_the_form_looks_again_after_an_unknown_outcome(sandbox, laptop, set_timings, home):
    set_timings(submit_outcome=0)
    setup = "; export XDG_STATE_HOME=/proc/none" * (home == "full")
    tools = wrapped_sbatch(
        sandbox, '/usr/bin/sbatch "$@"; cd "${0%/*}"; touch taken; until [ -e go ]; do sleep 0.1; done'
    )
    with sandbox.link("alpha") as link:
        sandbox.add_alias("cut", link)
        async with laptop.configure(
            site={"host": "cut", "setup": f"PATH={tools}:$PATH{setup}"}
        ).app() as user:
            await user.see("● site")
            await user.press("s")
            await user.type(request(laptop, "one", f"#SBATCH -o {sandbox.folder('logs')}/out").file)
            await user.press("enter")
            await eventually((tools / "taken").exists)
            link.refuse()
            link.drop()
            await user.see("It is not known whether site accepted the job")
            (tools / "go").touch()
            await user.type(" and a slip of the hand")
            await user.press("enter")
            await user.until(lambda: "It is not known" not in user.screen and not user.app.screen._busy)
            await user.see("The job may exist")
            link.refuse(False)
            set_timings(submit_outcome=30)
            await user.press("enter")
            await user.see("Submitted site:")
    assert names(sandbox) == ["one"]


def test_log_folders_are_made_and_warnings_shown(sandbox, laptop):
    folder = sandbox.folder("it's a run")
    tools = wrapped_sbatch(sandbox, 'echo "sbatch: your quota is 93% full" >&2; exec /usr/bin/sbatch "$@"')
    laptop.configure(site={"host": "alpha", "setup": f"PATH={tools}:$PATH"})
    script = laptop.file(
        "job.sh", '#!/bin/sh\n#SBATCH -o "my logs/%x/%a/out" -e by-id/%A/%a.err\n#SBATCH -a 1-2\necho "$2"\n'
    )
    result = laptop.run("submit", script, "--workdir", folder, "--args", "a 'b c'", "--follow")
    assert "your quota is 93% full" in result.stderr
    assert [path.read_text() for path in folder.glob("my logs/job.sh/[12]/out")] == ["b c\n"] * 2
    assert len(list(folder.glob(f"by-id/{result.stdout.split()[0][5:]}/*.err"))) == 2
    refusal = laptop.run("submit", script, "--workdir", folder, "--", "-o", "/etc/no/x", code=1)
    assert "log folder cannot be created" in refusal.stderr and names(sandbox) == []
